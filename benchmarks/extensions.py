"""Extension generations: `python -m benchmarks.extensions`. The MCP peer needs the `mcp` extra."""

import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pulsing_kernel as pk
from benchmarks.measure import median_seconds
from benchmarks.tables import clock, goal, peer_table, report, row

SWAPS, CALLERS, CANDIDATES = 200, 8, 100
CORES = len(os.sched_getaffinity(0))
ADD = "def add(a: int, b: int) -> int:\n    return a + b\n"
MCP_SERVER = f"""
from mcp.server import MCPServer
server = MCPServer("adder", log_level="ERROR")
@server.tool()
{ADD}
server.run()
"""
JAVASCRIPT = """
/** @param {integer} a @param {integer} b @returns {integer} */
export function add(a, b) { return a + b; }
"""
COUNTER = """
total = 0
def add() -> int:
    global total
    total += 1
    return total
def export_state():
    return total
def import_state(state):
    global total
    total = state
"""
CONFINE = """
from pulsing_kernel.sandbox import confine, grants
confine.drop_privileges()
confine.enter(grants.make_spec(None), "/", [])
"""
WITH_NUMPY = "import numpy as np\ndef fit(xs: list[float]) -> float:\n    return np.sum(xs) * {}\n"
PLAIN = "def fit(xs: list[float]) -> float:\n    return sum(xs) * {}\n"

deploy = partial(pk.extensions.deploy, progress=False)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout


def swap_under_load():
    """Requests made, those that failed, and updates lost."""
    deploy("counter@1", COUNTER)
    add, stop = pk.service("counter@1").add, threading.Event()

    def call():
        outcomes = []
        while not stop.is_set():
            outcomes.append(add().exception() is None)
        return outcomes

    with ThreadPoolExecutor(CALLERS) as pool:
        running = [pool.submit(call) for _ in range(CALLERS)]
        try:
            for number in range(SWAPS):
                deploy("counter@1", f"{COUNTER}# {number}")
        finally:
            stop.set()
    outcomes = [outcome for caller in running for outcome in caller.result()]
    return len(outcomes), outcomes.count(False), sum(outcomes) - (add().result() - 1)


def deploying(service, template):
    numbers = itertools.count()

    def step():
        deploy(service, template.format(number := next(numbers)))
        assert pk.service(service).fit(xs=[1]).result() == number

    return step


def seconds_per_candidate(service, template):
    """In `evolve`; and with a fresh interpreter for each and no archive, confined and not."""
    xs, numbers = list(range(100)), itertools.count(10_000)
    began = clock()
    run = pk.extensions.evolve(
        service,
        lambda parent: template.format(next(numbers)),
        lambda candidate: candidate.fit(xs=xs).result(),
        CANDIDATES,
        workers=CORES,
        progress=False,
    )
    times = [clock() - began]
    for prelude in (CONFINE, ""):
        sources, began = (template.format(10_000 + n) for n in range(CANDIDATES)), clock()
        with ThreadPoolExecutor(CORES) as pool:
            scores = pool.map(python, (f"{prelude}{text}print(fit({xs}))" for text in sources))
            assert max(map(float, scores)) == run.best.score
        times.append(clock() - began)
    return [seconds / CANDIDATES for seconds in times]


async def calls():
    """Seconds for one call: over MCP, then of each kind of ours."""
    from mcp import Client, StdioServerParameters

    deploy("adder@1", ADD)
    deploy("adder.js@1", JAVASCRIPT, language="javascript")
    server = StdioServerParameters(command=sys.executable, args=["-c", MCP_SERVER])
    add, add_js = pk.service("adder@1").add, pk.service("adder.js@1").add
    async with Client(server) as client:
        steps = {
            "MCP": lambda: client.call_tool("add", {"a": 1, "b": 2}),
            "blocking": lambda: add(a=1, b=2).result(),
            "awaited": lambda: add(a=1, b=2),
            "in JavaScript": lambda: add_js(a=1, b=2).result(),
        }
        assert (await steps["MCP"]()).content[0].text == "3"
        rounds = [{k: await median_seconds(step) for k, step in steps.items()} for _ in range(3)]
    return {kind: sorted(each[kind] for each in rounds)[1] for kind in steps}


async def measure():
    peer_table()
    seconds = await calls()
    mcp = seconds.pop("MCP")
    for kind, ours in seconds.items():
        report(f"One call, {kind}", ours, "MCP stdio", mcp, 4)
    importing = await median_seconds(partial(python, "import numpy"), least=9)
    for service, kind, template in (("numpy@1", "NumPy", WITH_NUMPY), ("plain@1", "plain", PLAIN)):
        ours = await median_seconds(deploying(service, template), least=9)
        report(f"Deploy to first reply, {kind}", ours, '`python -c "import numpy"`', importing, 1)
        ours, confined, bare = seconds_per_candidate(service, template)
        report(f"Each candidate, {kind}", ours, "A fresh interpreter, confined", confined, 3)
        report(f"Each candidate, {kind}", ours, "A fresh interpreter, unconfined", bare, 3)
    requests, failed, lost = swap_under_load()
    outcome = f"{failed} of {requests:,} requests failed, {lost} updates lost"
    verdict = goal("none", not failed and not lost)
    row(f"{SWAPS} swaps under {CALLERS} callers", outcome, "", "", "", verdict)


async def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PULSING_ARCHIVE"] = folder
        pk.shutdown()  # a kernel has started its node already
        await measure()
        pk.shutdown()


if __name__ == "__main__":
    asyncio.run(main())
