"""`%%pulsing trace` and the other views' magics, in a kernel with no browser."""

import json

import pytest
from helpers import PATIENCE, Gate

DESCRIPTION = "application/vnd.pulsing.view+json"
RELAY = """
import numpy as np
@pk.remote
class Relay:
    def echo(self, value=None): return value
    def forward(self, other, value): return other.echo(value).result()
    def fail(self): raise KeyError("no")
    def say(self): print("said")
    def wait_at(self, path): open(path).read()
    def count(self): yield from range(3)
a, b = Relay.spawn(name="a"), Relay.spawn(name="b")
"""


@pytest.fixture
def relays(kernel):
    kernel.run(RELAY)
    return kernel


def trace_of(cell):
    (display,) = cell.displays
    return display[DESCRIPTION]["trace"]


def arrows(cell):
    return [
        (m["sender"], m["receiver"], m["label"], m["outcome"]) for m in trace_of(cell)["messages"]
    ]


def test_a_trace_has_the_messages_that_the_cell_caused_in_every_process(relays):
    cell = relays.run("""
        %%pulsing trace
        await a.forward(b, np.ones((2, 3), "f4"))
        light = Relay.options(placement="kernel").spawn(name="light")
        light.forward(b, value="x" * 100).result()
        b.fail().exception()
        list(a.count())
        a.say.tell()
        pk.request("actors@1", "get", {"name": "nobody"}).exception()
        a.echo(7).result()
    """)
    long = f"'{'x' * 22}'…"
    assert arrows(cell) == [
        ("notebook", "a", "forward(b, float32[2, 3])", "ok"),
        ("a", "b", "echo(float32[2, 3])", "ok"),
        ("notebook", "light", f"forward(b, value={long})", "ok"),
        ("light", "b", f"echo({long})", "ok"),
        ("notebook", "b", "fail()", "KeyError"),
        ("notebook", "a", "count()", "ok"),
        ("notebook", "a", "say()", "ok"),
        ("notebook", "actors@1", "get", "NOT_FOUND"),
        ("notebook", "a", "echo(7)", "ok"),
    ]
    outer, inner, *_, told, _, _ = trace_of(cell)["messages"]
    assert 0 < outer["sent"] < inner["sent"] < inner["answered"]
    assert told["answered"] is None
    assert (cell.text, cell.stdout) == ("7", "said\n")
    assert "forward(b, float32[2, 3])" in cell.displays[0]["text/plain"]


def test_a_trace_is_drawn_when_the_cell_fails_and_ends_with_it(relays, tmp_path):
    gate = Gate(tmp_path / "gate")
    cell = relays.attempt(f"%%pulsing trace\na.wait_at({gate.path!r})\nb.fail().result()")
    assert cell.error == "KeyError"
    assert "----> 3 b.fail().result()" in cell.traceback
    assert [outcome for *_, outcome in arrows(cell)] == ["pending", "KeyError"]
    gate.open()
    assert not relays.run("a.forward(b, 1).result()").displays
    assert arrows(relays.run("%%pulsing trace\npass")) == []
    timed = relays.run("%%pulsing trace\n%%time\nb.echo().result()")
    assert arrows(timed) == [("notebook", "b", "echo()", "ok")]


def test_a_trace_keeps_the_first_messages_of_a_flood(relays):
    cell = relays.run("%%pulsing trace\nsum(pk.gather([a.echo(n) for n in range(5000)]).result())")
    assert cell.text == str(sum(range(5000)))
    assert [label for _, _, label, _ in arrows(cell)] == [f"echo({n})" for n in range(500)]
    assert trace_of(cell)["cut_short"]


def test_every_view_has_a_plain_form_and_mistakes_get_one_line(relays):
    assert "%pulsing dash generations" in relays.complete("%pulsing dash gen")
    for view in ("node", "actors", "services", "memory", "shm", "forge", "generations", "audit"):
        assert {"text/plain", "text/html", DESCRIPTION} <= relays.run(
            f"%pulsing dash {view}"
        ).result.keys()
    assert "Relay" in relays.run("%pulsing dash").text
    assert "snapshot" in relays.run("pk.service('metrics@1')").text
    assert "Did you mean 'metrics@1'?" in relays.run("pk.service('metric@1')").text
    assert "Did you mean 'actors'?" in relays.attempt("%pulsing dash actor").stderr
    assert "no actor is named 'c'" in relays.attempt("%pulsing watch c").stderr


def test_a_widget_updates_from_the_background_until_it_is_closed(relays, tmp_path):
    bundle = relays.run("view = %pulsing dash\nview").result
    comm = bundle["application/vnd.jupyter.widget-view+json"]["model_id"]
    content = {"line": "1", "watch": {json.dumps(["actors@1", "list"]): 0}}
    client, gate = relays.client, Gate(tmp_path / "gate")
    data = {"comm_id": comm, "data": {"method": "custom", "content": content}}
    client.shell_channel.send(client.session.msg("comm_msg", data))

    busy = relays.start(f"Relay.spawn(name='late'); open({gate.path!r}).read()")
    with gate.reached():
        while "'late'" not in str(client.get_iopub_msg(PATIENCE)["content"].get("data")):
            pass
    relays.finish(busy)
    tasks = "len(asyncio.all_tasks(widgets._background()))"
    relays.run("import asyncio, time; from pulsing_kernel.jupyter import widgets")
    assert relays.value(tasks) == 1
    relays.run(f"view.close()\nwhile {tasks}: time.sleep(0.01)")
