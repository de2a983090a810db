"""The kernel owns its node, and actors behave in cells as users expect."""

import os
import signal
from contextlib import closing

import jupyter_kernel_test
import psutil
import pytest
from helpers import Gate, Kernel, eventually, family, wait_for_exit
from jupyter_client.kernelspec import get_kernel_spec

COUNTER = """
    @pk.remote
    class Counter:
        def __init__(self): self.value = 0
        def add(self, n=1): self.value += n; return self.value
        def nap(self): print("napping"); __import__("threading").Event().wait()
        def pid(self): return __import__("os").getpid()
    counter = Counter.spawn(name="counter")
"""


@pytest.fixture(params=["pulsing", "python3"])
def any_kernel(request, start_kernel):
    return start_kernel(request.param)


# jupyter_kernel_test leaves an event loop and its sockets open.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
class TestProtocol(jupyter_kernel_test.KernelTests):
    kernel_name = "pulsing"
    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('oops', file=sys.stderr)"
    completion_samples = ({"text": "zi", "matches": {"zip"}},)
    complete_code_samples = ("1", "%pulsing actors")
    incomplete_code_samples = ("def f(x):",)
    invalid_code_samples = ("import = 7q",)
    code_page_something = "zip?"
    code_generate_error = "raise ValueError('no')"
    code_execute_result = ({"code": "1+2+3", "result": "6"},)
    code_display_data = ({"code": "display(1)", "mime": "text/plain"},)
    code_history_pattern = "1?2*"
    supported_history_operations = ("tail", "search")
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output; clear_output()"


def test_the_kernel_starts_its_node_unasked(kernel):
    (child,) = eventually(psutil.Process(kernel.pid).children)
    assert child.pid == kernel.node_pid


@pytest.mark.parametrize("how", ["shutdown", "kill", "restart"])
def test_nothing_outlives_the_kernel(any_kernel, how):
    any_kernel.run(COUNTER)
    any_kernel.run("""
        import subprocess
        @pk.remote
        class Parent:
            def start(self, array):
                self.array = array
                subprocess.Popen(["sleep", "600"], start_new_session=True)
        parent = Parent.spawn()
        parent.start(pk.shm.zeros(10**6)).result()
    """)
    node_id = any_kernel.value('pk.request("runtime@1", "ping").result()["node_id"]')
    processes = family(any_kernel.node_pid)
    assert "sleep" in [psutil.Process(pid).name() for pid in processes if psutil.pid_exists(pid)]
    if how == "kill":
        os.kill(any_kernel.pid, signal.SIGKILL)
    elif how == "restart":
        any_kernel.restart()
    else:
        any_kernel.manager.shutdown_kernel()
    wait_for_exit(*processes)
    with open("/proc/net/unix") as sockets:
        assert node_id not in sockets.read()


def test_a_dead_node_is_reported_and_replaced(kernel):
    kernel.run(COUNTER + "    counter.add().result()")
    processes = family(kernel.node_pid)
    cell = kernel.attempt(
        f"call = counter.nap(); __import__('os').kill({processes[0]}, 9); call.result()"
    )
    assert cell.error == "ActorDied"
    assert "ended with its node" in cell.traceback
    assert "The node has ended" in cell.stderr
    wait_for_exit(*processes)
    assert kernel.value("Counter.spawn().add(5).result()") == 5


def test_a_class_may_use_a_helper_from_another_cell(any_kernel):
    any_kernel.run("def double(x): return 2 * x")
    any_kernel.run("@pk.remote\nclass A:\n    def f(self, x): return double(x)")
    assert any_kernel.value("A.spawn().f(21).result()") == 42


def test_rerunning_a_cell_with_a_named_actor_leaves_one_process_with_the_latest_code(kernel):
    for version in range(20):
        cell = kernel.run(f"""
            @pk.remote
            class Model:
                def version(self): return {version}
            model = Model.spawn(name="model")
        """)
    assert "older code" not in cell.stderr
    assert kernel.value('pk.resolve("model").version().result()') == 19
    node = kernel.node_pid
    eventually(lambda: len(family(node)) == 4)  # with the template and its spare


def test_output_appears_in_the_calling_cell(any_kernel):
    first = any_kernel.run("""
        import ctypes, os, sys
        @pk.remote
        class Loud:
            def speak(self):
                print("from Python")
                print("warning", end="", file=sys.stderr)
            def native(self):
                ctypes.CDLL(None).printf(b"from C\\n")
                os.system("echo from a child")
            def relay(self, other): other.speak().result()
        loud, other = await Loud.spawn(), await Loud.spawn()
    """)
    any_kernel.run("pass")
    cell = any_kernel.run('print("before"); loud.speak().result(); print("after")')
    assert (cell.stdout, cell.stderr) == ("before\nfrom Python\nafter\n", "warning")
    assert any_kernel.run("loud.native().result()").stdout == "from C\nfrom a child\n"
    assert any_kernel.run("loud.relay(other).result(); print(1)").stdout == "from Python\n1\n"
    assert first.stdout == ""


@pytest.mark.parametrize("placement", ["process", "kernel"])
def test_late_output_goes_to_the_cell_that_made_the_call(kernel, tmp_path, placement):
    gate = Gate(tmp_path / "gate")
    kernel.run(f"""
        @pk.remote(placement={placement!r})
        class Slow:
            def speak(self): open("gate").close(); print("late")
        slow = Slow.spawn()
    """)
    caller = kernel.run("call = slow.speak()")
    waiter = kernel.start("call.result()")
    gate.open()
    assert kernel.finish(waiter).stdout == ""
    assert caller.stdout == "late\n"


def test_a_flood_of_output_is_batched_and_the_log_has_it_all(kernel):
    cell = kernel.run("""
        @pk.remote
        class Loud:
            def flood(self):
                for i in range(100_000): print(f"line {i:06} of a rather long and chatty log")
        Loud.spawn(name="loud").flood().result()
    """)
    assert cell.messages < 200
    assert 1_000_000 < len(cell.stdout) < 3_000_000
    assert "%pulsing logs loud" in cell.stderr
    kernel.run("text = %pulsing logs loud")
    assert kernel.value("[int(line[5:11]) for line in text.splitlines()] == list(range(100_000))")


@pytest.mark.parametrize(
    "wait",
    [
        "counter.nap().result()",
        "await counter.nap()",
        "pk.gather([counter.nap(), counter.add(100), counter.nap()]).result()",
        "await pk.gather([counter.nap(), counter.add(100)])",
        "list(pk.as_completed([counter.nap(), counter.add(100)]))",
    ],
)
def test_an_interrupt_cancels_the_calls_and_the_actor_keeps_its_state(any_kernel, wait):
    any_kernel.run(COUNTER + "    counter.add(7).result()")
    waiting = any_kernel.start(wait)
    any_kernel.finish(waiting, until=lambda cell: cell.stdout)
    any_kernel.manager.interrupt_kernel()
    assert any_kernel.finish(waiting).error in ("KeyboardInterrupt", "CancelledError")
    assert any_kernel.value("counter.add().result(20)") == 8


def test_blocking_awaiting_and_gathering_mix_in_one_cell(any_kernel):
    any_kernel.run(COUNTER)
    assert any_kernel.value("""
        import asyncio
        [counter.add().result(), await counter.add(),
         await asyncio.gather(counter.add(), counter.add()),
         pk.gather([counter.add()]).result(), await pk.gather([counter.add()])]
    """) == [1, 2, [3, 4], [5], [6]]
    assert not any_kernel.value("hasattr(asyncio, '_nest_patched')")


def test_a_traceback_shows_the_lines_that_ran(kernel):
    kernel.run("def helper():\n    return 1 / 0  # the old helper")
    kernel.run("@pk.remote\nclass A:\n    def f(self):\n        return helper()\na = A.spawn()")
    assert "Running older code" in kernel.run("def helper():\n    return 1  # new").stderr
    cell = kernel.attempt("a.f().result()")
    assert cell.error == "ZeroDivisionError"
    assert "line 4, in A.f()" in cell.traceback
    assert "----> 4         return helper()" in cell.traceback
    assert "----> 2     return 1 / 0  # the old helper" in cell.traceback
    assert "runtime/actor.py" not in cell.traceback


def test_a_returned_object_does_not_freeze_the_globals_of_its_class(kernel):
    kernel.run("""
        SCALE = 1
        class Point:
            def scaled(self): return SCALE
        @pk.remote
        class Echo:
            def echo(self, x): return x
        point = Echo.spawn().echo(Point()).result()
        SCALE = 2
    """)
    assert kernel.value("type(point) is Point, point.scaled()") == (True, 2)


def test_rerunning_a_class_says_once_which_actors_have_older_code(kernel):
    kernel.run(COUNTER)
    definition = COUNTER.rpartition("    counter =")[0]
    assert kernel.run(definition).stderr == ""
    changed = definition.replace("+= n", "+= 10 * n")
    assert "Running older code: counter." in kernel.run(changed).stderr
    assert kernel.run("counter.add().result()").stderr == ""
    assert kernel.value("pk.upgrade(counter); counter.add().result()") == 11


def test_displays_and_figures_appear_in_the_calling_cell(kernel):
    kernel.run("""
        from IPython.display import HTML, display as show
        @pk.remote
        class Artist:
            def rich(self): display(HTML("<b>bold</b>")); show({"a": 1})
            def plot(self):
                import matplotlib.pyplot as plt
                plt.plot([1, 2]); plt.show()
                plt.figure(); plt.plot([3, 4])
        artist = Artist.spawn()
    """)
    html, plain = kernel.run("artist.rich().result()").displays
    assert (html["text/html"], plain["text/plain"]) == ("<b>bold</b>", "{'a': 1}")
    figures = kernel.run("artist.plot().result()").displays
    assert [figure["image/png"][:5] for figure in figures] == ["iVBOR", "iVBOR"]


def test_a_progress_bar_is_saved_as_it_ended(kernel):
    cell = kernel.run("list(pk.remote(dict).pool(2).get.map(range(7), progress=True))")
    (bar,) = cell.displays
    assert "7/7" in bar["text/plain"]
    assert "application/vnd.jupyter.widget-view+json" in bar


def test_an_edited_module_reaches_new_actors_and_upgraded_ones(kernel, tmp_path):
    source = "import pulsing_kernel as pk\nfrom rates import RATE\n"
    source += "@pk.remote\nclass Bank:\n    n = 0\n"
    source += "    def rate(self): self.n += 1; return RATE(), self.n\n"
    (tmp_path / "bank.py").write_text(source)
    (tmp_path / "rates.py").write_text("def RATE(): return 1\n")
    kernel.run("%load_ext autoreload\n%autoreload 2\nimport bank\nold = bank.Bank.spawn()")
    assert kernel.value("old.rate().result()") == (1, 1)
    (tmp_path / "rates.py").write_text("def RATE(): return 22\n")
    assert kernel.value("bank.Bank.spawn().rate().result(), old.rate().result()") == (
        (22, 1),
        (1, 2),
    )
    assert kernel.value("pk.upgrade(old); old.rate().result()") == (22, 3)

    (tmp_path / "bank.py").write_text(source + "    def extra(self): return 'new'\n")
    assert kernel.value("bank.Bank.spawn().extra().result()") == "new"
    assert kernel.value("pk.upgrade(old); old.extra().result(), old.rate().result()") == (
        "new",
        (22, 4),
    )


def test_two_notebooks_never_see_each_other(start_kernel):
    first, second = start_kernel(), start_kernel()
    first.run(COUNTER)
    assert second.attempt('pk.resolve("counter")').error == "ServiceError"
    assert first.node_pid != second.node_pid


def test_a_kernel_that_loses_its_node_names_what_was_lost(kernel):
    kernel.run("notes = await pk.remote(list).spawn(name='notes')")
    cell = kernel.start(f"import os; os.kill({kernel.node_pid}, 9)")
    kernel.finish(cell, until=lambda cell: "its actors (notes), services" in cell.stderr)
    assert kernel.value("pk.remote(list).spawn([1]).pop().result()") == 1


def test_the_kernelspec_declares_all_that_the_stock_one_does():
    ours, stock = (get_kernel_spec(name).to_dict() for name in ("pulsing", "python3"))
    assert {key for key in stock if ours[key] != stock[key]} == {"argv", "display_name"}


def test_actors_work_and_are_kept_where_encryption_is_required(tmp_path):
    with closing(Kernel("pulsing", tmp_path, {}, transport_encryption="required")) as kernel:
        assert kernel.manager.get_connection_info()["curve_publickey"]
        for total in (1, 2):
            kernel.run(COUNTER.replace("@pk.remote", "@pk.remote(keep=True)"))
            assert kernel.value("counter.add().result()") == total
            kernel.restart()


@pytest.mark.parametrize("first_line", ["", "%%pulsing trace\n"])
def test_a_subshell_s_cells_and_the_main_one_each_get_their_own_output(
    kernel, tmp_path, first_line
):
    kernel.run("printer = await pk.remote(type('Printer', (), {'say': print})).spawn()")
    subshell, main_gate, side_gate = kernel.subshell(), Gate(tmp_path / "a"), Gate(tmp_path / "b")

    def speak(word, gate, subshell=None):
        say = f"printer.say({word!r}).result()"
        return kernel.start(f"{first_line}{say}; open({gate.path!r}).read(); {say}", subshell)

    main = speak("main", main_gate)
    with main_gate.reached():
        side = speak("side", side_gate, subshell)
        held = side_gate.reached()
    with held:
        kernel.finish(main)
        assert kernel.run("printer.say('next').result()").stdout == "next\n"
    assert (kernel.cells[main].stdout, kernel.finish(side).stdout) == ("main\n" * 2, "side\n" * 2)
    for ident, word in (main, "main"), (side, "side"):
        traces = [shown["text/plain"].count(word) for shown in kernel.cells[ident].displays]
        assert traces == [2] * bool(first_line)
