"""Bash, terminals, the interpreter and the user's functions; and a Forge's life."""

import asyncio
import dataclasses
import gc
import os
import threading
from pathlib import Path
from typing import Literal

import numpy as np
import psutil
import pytest
from helpers import eventually, run_script, wait_for_exit

import pulsing_kernel as pk


def test_bash_gives_output_and_exit_code(call, root):
    (root / "sub dir").mkdir()
    assert call("Bash", command="pwd; cat", workdir="sub dir").content == f"{root}/sub dir\n"
    failed = call("Bash", command=r"printf 'é\xff'; echo no >&2; exit 3")
    assert failed == pk.ToolResult("é\ufffdno\nExit code 3", True, {"exit_code": 3})
    assert call("Bash", command="kill 0").structured == {"exit_code": 143}
    assert "outside the root" in call("Bash", command="pwd", workdir="..").content


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Bash", {"command": "echo first; cat gate"}),
        ("python", {"code": "print('first'); print(open('gate').read(), end='')"}),
        ("exec_command", {"cmd": "echo first; cat gate", "yield_time_ms": 60_000}),
    ],
)
def test_output_streams_while_a_tool_runs(forge, root, tool, arguments):
    os.mkfifo(root / "gate")
    running, seen = forge.call(tool, arguments), ""
    for text in running.stream():
        if (seen := seen + text) == "first\n":
            assert not running.done() and forge.events[-1].output == "first\n"
            (root / "gate").write_text("second\n")
    assert seen == "first\nsecond\n" and running.result().content.startswith(seen)


def test_long_output_keeps_both_ends_and_says_how_much_is_missing(call):
    content = call("Bash", command="seq 1000000").content
    assert content.startswith("1\n2\n") and content.endswith("\n1000000\n")
    assert (
        f"[... {6_888_896 - 40_000:,} characters left out ...]" in content and len(content) < 40_100
    )


def test_a_timeout_ends_its_own_tree_and_no_other(call):
    call("python", code="kept = 1")
    session = call("exec_command", cmd="echo up; cat", until="up").structured["session_id"]
    late = call("Bash", command="(setsid sleep 600 & echo $!); sleep 600", timeout_ms=500)
    assert late.is_error and "time limit of 0.5 s" in late.content
    assert not psutil.pid_exists(int(late.content.split()[0]))
    assert call("python", code="kept").content == "1"
    assert call("write_stdin", session_id=session, yield_time_ms=0).structured["running"]


def test_no_argument_lifts_the_time_limit(make_forge):
    forge = make_forge(limits=pk.Limits(seconds=0.3, terminal_seconds=0.1))
    assert (
        "limit of 0.3 s"
        in forge.call("Bash", command="sleep 9", timeout_ms=10**400).result().content
    )
    assert "limit of 0.1 s" in forge.call("exec_command", cmd="sleep 9").result().content


def test_a_background_job_neither_holds_up_its_call_nor_dies_of_printing(call, root):
    os.mkfifo(root / "gate")
    assert (
        call("Bash", command="(cat gate; seq 99999; echo done > gate) & echo on").content == "on\n"
    )
    (root / "gate").write_text("go")
    assert (root / "gate").read_text() == "done\n"


def test_cancelling_stops_a_command_and_keeps_the_interpreter(forge, call):
    command = forge.call("Bash", command="echo $$; exec sleep 600")
    pid = int(next(iter(command.stream())))
    command.cancel()
    wait_for_exit(pid)
    cell = forge.call("python", code="x = 5; print('on')\nwhile True: pass")
    next(iter(cell.stream()))
    cell.cancel()
    assert call("python", code="x").content == "5"
    assert [event.state for event in forge.events] == ["cancelled", "cancelled", "ok"]


def test_workers_run_side_by_side_under_asyncio(make_forge, root):
    os.mkfifo(root / "gate")

    async def main():
        forge = await make_forge(workers=2)
        reading = forge.call("Bash", command="cat gate")
        await forge.call("Bash", command="echo hi > gate")
        return [text async for text in reading.stream()]

    assert asyncio.run(main()) == ["hi\n"]


def test_a_terminal_program_is_driven_by_its_id(call):
    started = call("exec_command", cmd="python -q", until=">>> ", yield_time_ms=30_000)
    about = {"session_id": started.structured["session_id"], "yield_time_ms": 30_000}
    code = "import os, time; print(os.isatty(0), 6 * 7); time.sleep(600)\n"
    assert "True 42" in call("write_stdin", chars=code, until="42", **about).content
    assert "KeyboardInterrupt" in call("write_stdin", chars="\x03", until=">>> ", **about).content
    ended = call("write_stdin", chars="exit(4)\n", **about)
    assert ended.is_error and ended.structured["exit_code"] == 4 and not ended.structured["running"]
    assert "no session" in call("write_stdin", **about).content


def test_a_terminal_is_sandboxed_and_can_be_ended(call, tmp_path):
    (tmp_path / "secret").touch()
    assert (
        "Permission denied"
        in call("exec_command", cmd="cat ../secret", yield_time_ms=30_000).content
    )
    started = call("exec_command", cmd=r"echo -e '\e[1m'$$'\e[0m' > /dev/stdout; cat", until="\n")
    ended = call("write_stdin", session_id=2, kill=True, yield_time_ms=30_000)
    assert not ended.is_error and not psutil.pid_exists(int(started.content.split()[0]))


def test_the_interpreter_keeps_variables_lists_cells_and_resets(forge, call, root):
    (root / "local.py").write_text("N = 20")
    assert (
        call("python", code="from local import N; import os; os.system('echo C'); x = 1").content
        == "C\n"
    )
    assert call("python", code="print('a', end=''); N + x") == pk.ToolResult(
        "a\n21", False, {"cell": 2, "value": 21}
    )
    failed = call("python", code="def f():\n    return 1 / 0\nf()")
    assert failed.is_error and "return 1 / 0" in failed.content and "pulsing" not in failed.content
    for code in ("raise SystemExit", "input()", "def (:"):
        assert call("python", code=code).is_error
    for code in ("float('nan')", "list(range(100_000))", "[object()]", "'\\ud800'", "{(1, 2): 3}"):
        assert not call("python", code=code).is_error
    assert len(call("python", action="cells").structured["cells"]) == 11
    calls = [forge.call("python", a) for a in ({"code": "x"}, {"action": "reset"}, {"code": "x"})]
    before, _, after = pk.gather(calls).result(30)
    assert (
        before.content == "1"
        and after.content.startswith("Traceback")
        and after.structured == {"cell": 1}
    )


def test_the_interpreter_gives_figures_and_arrays(call):
    code = "import matplotlib.pyplot as plt; plt.plot(x[:9]); plt.show(); x * 2"
    result = call("python", code=code, variables={"x": pk.shm.share(np.arange(100_000))})
    assert (
        result.images[0].data.startswith(b"\x89PNG") and result.structured["value"][-1] == 199_998
    )
    assert result.content.startswith("array(") and not call("python", code="1").images


def test_the_loss_of_an_interpreter_is_always_told(forge, call):
    crashed = call("python", code="import ctypes; ctypes.string_at(0)")
    assert (
        crashed.is_error
        and "SIGSEGV" in crashed.content
        and "variables are lost" in crashed.content
    )
    os.kill(call("python", code="import os; os.getpid()").structured["value"], 9)

    def has_noticed():
        worker = pk.request("forge.runtime@1", "health").result()["workers"][-1]
        return (worker["generation"], worker["state"]) == (2, "idle")

    eventually(has_noticed)
    assert "last interpreter was killed by SIGKILL" in call("python", code="1").content


@dataclasses.dataclass
class Point:
    x: float
    y: float = 0


def test_a_function_becomes_a_tool_with_a_schema(forge, call, root):
    (root / "f").write_text("abc")

    @forge.tool
    def measure(at: Point, file: Path, unit: Literal["m", "km"] = "m") -> dict:
        """Measure something.

        Args:
            unit: What to give it in.
        """
        print("measuring")
        return {"x": at.x, "size": file.stat().st_size, "unit": unit}

    schema = forge.schemas("mcp")[-1]
    assert schema["description"] == "Measure something." and schema["inputSchema"]["required"] == [
        "at",
        "file",
    ]
    assert schema["inputSchema"]["properties"]["unit"] == {
        "enum": ["km", "m"],
        "default": "m",
        "description": "What to give it in.",
    }
    result = call("measure", at={"x": 1}, file="f")
    assert result.structured == {"x": 1, "size": 3, "unit": "m"}
    assert result.content == 'measuring\n{"x":1.0,"size":3,"unit":"m"}'
    assert (
        "Expected `float`, got `str` - at `$.at.x`"
        in call("measure", at={"x": "1"}, file="f").content
    )
    assert "file.stat()" in call("measure", at={"x": 1}, file="absent").content
    assert measure(Point(2), root / "f")["x"] == 2


def test_functions_may_be_async_stream_and_take_arrays(forge, call):
    weights = pk.shm.share(np.arange(100_000.0))

    @forge.tool
    async def dot(x: np.ndarray) -> float:
        await asyncio.sleep(0)
        return x @ weights[: len(x)]

    @forge.tool(name="count-up")
    def count(n: int):
        yield from range(n)
        return "!"

    assert call("dot", x=[1, 1, 1]).content == "3.0"
    assert call("dot", x=np.ones(100_000)).structured == weights.sum()
    assert call("count-up", n=3).content == "012\n!"


def test_functions_are_sandboxed_apart_and_come_back_after_a_crash(forge, call, tmp_path):
    (tmp_path / "secret").touch()
    seen = []

    @forge.tool
    def visit(path: str) -> list:
        seen.append(os.listdir(path))
        return [len(seen), os.getpid(), os.environ["HOME"]]

    _, pid, home = call("visit", path=".").structured
    assert "PermissionError" in call("visit", path=str(tmp_path)).content
    for command in (f"cat /proc/{pid}/maps", f"kill -0 {pid}", f"ls {home}"):
        assert call("Bash", command=command).is_error
    forge.tool(lambda: os.abort(), name="crash")
    assert call("visit", path=".").structured[0] == 2
    crashed, again = pk.gather([forge.call("crash"), forge.call("visit", path=".")]).result(30)
    assert "SIGABRT" in crashed.content and again.structured[0] == 1
    forge.tool(lambda: "mended", name="crash")
    assert call("crash").content == "mended"


def test_a_function_that_cannot_be_a_tool_is_refused_at_once(forge):
    lock = threading.Lock()

    def odd(thread: threading.Thread): ...

    for function, name, words in (
        (lambda: 1, None, "cannot name a tool"),
        (lambda: 1, "Bash", "already"),
        (lambda *words: 1, "a", "no field name"),
        (lambda: lock, "a", "lock"),
        (odd, None, "Thread has no JSON form"),
        (len, None, "a function or a method"),
    ):
        with pytest.raises((TypeError, ValueError), match=words) as refused:
            forge.tool(function, name=name)
        assert "Traceback" not in str(refused.value)
    assert len(forge.tools) == 11


def test_a_script_uses_its_own_modules_and_leaves_nothing(tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "mine.py").write_text(
        "from __future__ import annotations\nfrom pathlib import Path\n"
        "def shout(text): return text.upper()\ndef name(of: Path) -> str: return shout(of.name)"
    )
    source = """
        import mine
        forge = pk.Forge()
        forge.tool(mine.name)
        print(forge.call("name", of="a/b").result())
        forge.call("Bash", command="mkdir -p ~/a/b; chmod 0 ~/a").result()"""
    done = run_script(source, tmp_path, TMPDIR=str(tmp_path / "tmp"))
    assert (done.stdout, done.stderr) == ("B\n", "") and not os.listdir(tmp_path / "tmp")


def test_a_scratch_root_is_removed_only_when_it_is_empty():
    with pk.Forge() as empty, pk.Forge() as used:
        used.call("Write", file_path="work", content="hours of it").result()
        running = used.call("Bash", command="sleep 600")
    assert (
        "closed" in running.result().content
        and "closed" in used.call("Glob", pattern="*").result().content
    )
    assert not os.path.exists(empty.root) and Path(used.root, "work").read_text() == "hours of it"
    os.unlink(f"{used.root}/work"), os.rmdir(used.root)


def test_a_forge_ends_with_its_last_reference_and_call(root):
    os.mkfifo(root / "gate")
    running = pk.Forge(root).call("Bash", command="cat gate; echo $PPID")
    gc.collect()
    (root / "gate").write_text("")
    wait_for_exit(int(running.result(30).content))


def test_a_forge_outlives_its_node(call):
    call("python", code="x = 1")
    pk.shutdown()
    eventually(lambda: call("Bash", command="echo on").content == "on\n")
    assert "ended with its node" in call("python", code="1").content
