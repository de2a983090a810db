"""`%pulsing` and `%%pulsing`, in a real kernel."""

import pytest
from helpers import PATIENCE, Kernel

MODEL = """
    import re, threading
    @pk.remote
    class Model:
        def __init__(self): self.weights = [1, 2, 3]
        def say(self, text): print(text)
        def fail(self, divisor):
            total = sum(self.weights)
            return total / divisor
        def wait(self):
            print("waiting")
            threading.Event().wait()
        def hog(self):
            print("hogging")
            re.match("(a*)*b", "a" * 99)
    model = await Model.spawn(name="my-model")
"""


@pytest.fixture(scope="module")
def shared_kernel(tmp_path_factory):
    kernel = Kernel("pulsing", tmp_path_factory.mktemp("magics"), {})
    yield kernel
    kernel.close()


@pytest.fixture
def kernel(shared_kernel):
    shared_kernel.run(MODEL)
    yield shared_kernel
    shared_kernel.run("""
        for row in pk.request("actors@1", "list").result()["actors"]:
            pk.request("actors@1", "stop", {"name": row["actor_id"], "timeout_secs": 0}).exception()
    """)


@pytest.mark.parametrize(
    ("magic", "expected"),
    [
        ("", "my-model"),
        ("actors", "my-model"),
        ("services", "runtime@1"),
        ("metrics", "passed without a copy"),
        ("shm", "float32[1000, 1000]"),
        ("audit", "publish"),
        ("operations", "stop_all"),
        ("doctor", "memfd"),
        ("help", "%%pulsing actor NAME"),
    ],
)
def test_each_table_has_a_text_and_an_html_form(kernel, magic, expected):
    if magic == "operations":
        kernel.run("%pulsing call actors@1 stop_all")
    kernel.run('pk.shm.publish("w", pk.shm.zeros((1000, 1000), "float32"))')
    shown = kernel.run(f"%pulsing {magic}").result
    assert expected in shown["text/plain"]
    assert expected in shown["text/html"]


def test_a_table_is_data_too(kernel):
    kernel.run("rows = %pulsing actors")
    assert kernel.value("[(r['name'], r['state']) for r in rows]") == [("my-model", "running")]
    kernel.run('reply = %pulsing call actors@1 get {"name": "my-model"}')
    assert kernel.value("reply['actor_type']") == "Model"


def test_a_word_can_come_from_a_variable(kernel):
    kernel.run('name = "two $words"; await Model.spawn(name=name)')
    assert kernel.run("%pulsing stop $name").stdout == "Stopped two $words.\n"


def test_a_name_is_never_markup(kernel):
    kernel.run('await Model.spawn(name="<img src=x>[bold]$x$")')
    shown = kernel.run("%pulsing actors").result
    assert "&lt;img src=x&gt;[bold]$x$" in shown["text/html"]
    assert "<img src=x>[bold]$x$" in shown["text/plain"]


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        ("%pulsing actros", "Did you mean 'actors'?"),
        ("%pulsing stop my-modle", "Did you mean 'my-model'?"),
        ("%pulsing logs nobody", "no actor is named 'nobody'"),
        ("%pulsing logs my-model many", "LINES is a number"),
        ("%pulsing stop", "Usage: %pulsing stop NAME"),
        ("%pulsing stop 'unclosed", "No closing quotation"),
        ("%pulsing stop system/core", "control plane"),
        ("%pulsing actors al", "Did you mean 'all'?"),
        ("%pulsing in my-model", "Write %%pulsing in NAME"),
        ("%pulsing call runtime ping", "Did you mean 'runtime@1'?"),
        ("%pulsing call runtime@1 pign", "Did you mean 'ping'?"),
        ("%pulsing call actors@1 get {name}", "not JSON"),
        ('%pulsing call actors@1 get {"nmae": "x"}', "unknown field `nmae`"),
        ("%pulsing debug my-model", "No call of my-model has raised"),
        ("%pulsing allow abc", "INVALID_ARGUMENT"),
        ("%pulsing connect tcp://127.0.0.1:1", "server_key"),
        ("%%pulsing actor x\nprint(1)", "needs a class"),
        ("%%pulsing actor my-model\nclass A: pass", "name of a variable"),
    ],
)
def test_a_mistake_is_one_line_with_no_traceback(kernel, cell, advice):
    outcome = kernel.attempt(cell)
    assert advice in outcome.stderr
    assert (outcome.stderr.count("\n"), outcome.traceback) == (1, "")
    assert kernel.run('model.say("alive").result()').stdout == "alive\n"


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("%pulsing ac", "%pulsing actors"),
        ("%pulsing stop my-m", "%pulsing stop my-model"),
        ("%pulsing actors a", "%pulsing actors all"),
        ("%pulsing call runt", "%pulsing call runtime@1"),
        ("%pulsing call runtime@1 services/l", "%pulsing call runtime@1 services/list"),
        ("%%pulsing i", "%%pulsing in"),
        ("%%pulsing in m", "%%pulsing in my-model"),
        ("rows = %pulsing metr", "rows = %pulsing metrics"),
        ("model.fa", "model.fail"),
    ],
)
def test_tab_completes(kernel, typed, completed):
    assert completed in kernel.complete(typed)


def test_logs_outlast_their_actor(kernel):
    kernel.run('model.say("one\\ntwo\\nthree").result()')
    assert kernel.run("%pulsing logs model 2").text == "two\nthree"
    assert kernel.run("%pulsing stop my-model").stdout == "Stopped my-model.\n"
    assert kernel.run("%pulsing logs my-model").text == "one\ntwo\nthree"
    assert "was stopped" in kernel.run("%pulsing actors all").text


@pytest.mark.parametrize(("method", "place"), [("wait", "Event().wait()"), ("hog", "in hog")])
def test_stack_works_on_a_busy_actor(kernel, method, place):
    busy = kernel.start(f"call = model.{method}()")
    kernel.finish(busy, until=lambda cell: cell.stdout)
    assert place in kernel.run("%pulsing stack my-model").text


def test_debug_opens_the_last_failure_and_the_actor_goes_on(kernel):
    assert kernel.attempt("model.fail(0).result()").error == "ZeroDivisionError"
    session = kernel.start("%pulsing debug my-model")
    for command in ("p total * 7, self.weights", "l", "q"):
        kernel.client.get_stdin_msg(timeout=PATIENCE)
        kernel.client.input(command)
    output = kernel.finish(session).stdout
    assert "(42, [1, 2, 3])" in output
    assert "total = sum(self.weights)" in output
    assert kernel.value("model.fail(2).result()") == 3


def test_a_cell_runs_inside_an_actor(kernel):
    kernel.run("extra = 4")
    cell = kernel.run("%%pulsing in my-model\nself.weights.append(extra)\nn = 5\nself.weights")
    assert cell.displays[0]["text/plain"] == "[1, 2, 3, 4]"
    awaiting = "%%pulsing in my-model\nimport asyncio\nprint(await asyncio.sleep(0, n))"
    assert kernel.run(awaiting).stdout == "5\n"
    assert "self.missing" in kernel.attempt("%%pulsing in my-model\nself.missing").traceback
    assert kernel.value("model.fail(1).result()") == 10


def test_an_actor_cell_upgrades_in_place(kernel):
    cell = "%%pulsing actor tally\nclass Tally:\n    n = 0\n"
    cell += "    def add(self): self.n += 1; return self.n"
    assert kernel.run(cell).stdout == "tally is running.\n"
    assert kernel.value("tally.add().result()") == 1
    again = kernel.run(cell.replace("+= 1", "+= 10"))
    assert (again.stdout[:14], again.stderr) == ("Upgraded tally", "")
    assert kernel.value("tally.add().result()") == 11
    assert kernel.attempt(cell + " +").error == "SyntaxError"
    kernel.run("%pulsing restart tally")
    assert kernel.value("tally.add().result()") == 10


def test_upgrade_brings_in_the_latest_class(kernel):
    kernel.run("class Model:\n    def size(self): return len(self.weights)")
    kernel.run("%pulsing upgrade my-model")
    assert kernel.value("model.size().result()") == 3


def test_an_actor_that_only_the_history_holds_is_pointed_out(kernel):
    kernel.run("held = Model.spawn()\nheld")
    assert "output history" not in kernel.run("%pulsing actors").text
    kernel.run("Model.spawn()")
    assert kernel.run("%pulsing actors").text.count("held only by the output history") == 1
