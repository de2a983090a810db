"""Forge: `python -m benchmarks.forge [TREE]`. The peers need the `mcp` extra and ripgrep."""

import asyncio
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from functools import partial

import pulsing_kernel as pk
from benchmarks.extensions import MCP_SERVER, python
from benchmarks.measure import median_seconds
from benchmarks.tables import clock, peer_table, report, side_by_side

PATTERNS = {"few matches": r"def __length_hint__", "no literal": r"\b[A-Z]{9}_[0-9]{6}\b"}
REST = 0.03  # a user's starts are not back to back


def add(a: int, b: int) -> int:
    return a + b


def run(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


async def calls():
    from mcp import Client, StdioServerParameters

    def serving(*args):
        return Client(StdioServerParameters(command=sys.executable, args=list(args)))

    async with (
        serving("-c", MCP_SERVER) as peer,
        serving("-m", "pulsing_kernel.cli", "mcp") as served,
    ):
        with pk.Forge() as forge:
            forge.tool(add)
            adding = partial(forge.call, "add", a=1, b=2)
            steps = {
                "MCP": lambda: peer.call_tool("add", {"a": 1, "b": 2}),
                "A trivial tool, blocking": lambda: adding().result(),
                "A trivial tool, awaited": adding,
                "`python`, 1 + 2": lambda: forge.call("python", code="1 + 2").result(),
                "... through `pulsing-kernel mcp`": lambda: served.call_tool(
                    "python", {"code": "1 + 2"}
                ),
            }
            for step in steps.values():
                if hasattr(answer := step(), "__await__"):
                    answer = await answer
                assert "3" in str(answer.content), answer
            rounds = [
                {work: await median_seconds(step, 0.2) for work, step in steps.items()}
                for _ in range(5)
            ]
    medians = {work: statistics.median(each[work] for each in rounds) for work in steps}
    mcp = medians.pop("MCP")
    for work, ours in medians.items():
        report(work, ours, "MCP stdio", mcp, 10 if "trivial" in work else None)


def starts():
    new_forge, new_interpreter, importing = [], [], []
    for _ in range(15):
        time.sleep(REST)
        began = clock()
        with pk.Forge() as forge:
            assert not forge.call("Bash", command="true").result().is_error
            new_forge.append(clock() - began)
            time.sleep(REST)
            began = clock()
            assert forge.call("python", code="import numpy; 3").result().content == "3"
            new_interpreter.append(clock() - began)
        began = clock()
        python("import numpy")
        importing.append(clock() - began)
    peer = '`python -c "import numpy"`', statistics.median(importing), 3
    report("A new Forge, to its first `Bash` result", statistics.median(new_forge), *peer)
    report("A new interpreter, to NumPy imported", statistics.median(new_interpreter), *peer)


def programs(tree):
    with pk.Forge(allow=pk.Allow(read=[tree])) as forge:

        def tool(name, **arguments):
            return forge.call(name, **arguments).result()

        steps = partial(tool, "Bash", command="true"), partial(run, "bash", "-c", "true")
        ours, theirs = side_by_side(steps, budget=0.1)
        report("`Bash`, true", ours, "`subprocess.run`, unconfined", theirs)
        if not shutil.which("rg"):
            return print("Grep is left out: ripgrep is not installed", file=sys.stderr)
        ripgrep = partial(run, "rg", "--no-ignore-parent", "--line-number")
        files = len(ripgrep("--files", tree).splitlines())
        for kind, pattern in PATTERNS.items():
            steps = (
                partial(tool, "Grep", pattern=pattern, path=tree),
                partial(ripgrep, pattern, tree),
            )
            assert len(steps[0]().structured["matches"]) == len(steps[1]().splitlines())
            ours, theirs = side_by_side(steps)
            report(f"`Grep` in {files:,} files, {kind}", ours, "ripgrep", theirs, 0.5)


async def main(tree=None):
    peer_table()
    await calls()
    starts()
    programs(tree or sysconfig.get_path("purelib"))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
