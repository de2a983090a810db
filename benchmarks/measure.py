"""Measures one framework in a fresh process, and prints its figures as one line of JSON."""

import asyncio
import json
import statistics
import subprocess
import sys
from contextlib import suppress
from functools import partial

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.tables import clock

BATCH = 2000


def python_for(framework):
    """Monarch has no build past Python 3.13, so uv gives it an environment of its own."""
    if framework != "Monarch":
        return [sys.executable]
    from uv import find_uv_bin

    packages = [
        f"--with={name}" for name in ("torchmonarch", "torch", "pandas", "pyarrow", "psutil")
    ]
    options = "--quiet", "--no-project", "--isolated", "--compile-bytecode", "--python=3.13"
    return [find_uv_bin(), "run", *options, *packages, "python"]


def in_process(module, *args):
    """The figures that a module prints, run in a fresh process."""
    command = [*python_for(args[-1]), "-m", module, *args]
    done = subprocess.run(command, capture_output=True, text=True)
    for line in done.stdout.splitlines():
        if line.startswith("figures "):
            return json.loads(line.removeprefix("figures "))
    print(f"{args[-1]} is left out: {done.stderr.strip().splitlines()[-1:]}", file=sys.stderr)
    return {}


async def median_seconds(step, budget=0.4, least=5):
    return statistics.median(await sample(step, budget, least))


async def sample(step, budget=0.4, least=5):
    """As `timings`, for a step that may be async."""
    times, end = [], clock() + budget
    while len(times) < least or clock() < end:
        start = clock()
        if hasattr(pending := step(), "__await__"):
            await pending
        times.append(clock() - start)
    return times


def total_pss():
    import psutil

    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total


async def measure(name, starting=True):
    start = clock()
    framework = FRAMEWORKS[name]()
    await framework.start()
    ways = [way for way in (framework.wait, framework.send) if way]

    async def ask(actor, method, value):
        answer = ways[0](actor, method, value)
        return await answer if hasattr(answer, "__await__") else answer

    actor = await framework.spawn()
    assert await ask(actor, "echo", 1) == 1
    figures = {"start": clock() - start, "memory": total_pss()} if starting else {}
    await asyncio.sleep(1)  # some go on starting in the background

    calls = {way: await median_seconds(partial(way, actor, "echo", 1)) for way in ways}
    figures["blocking"], figures["awaited"] = calls.get(framework.wait), calls.get(framework.send)
    figures["call"] = min(calls.values())
    ways.sort(key=calls.get)  # each goes on in its faster way
    for figure, batch in (("pipelined", framework.pipeline), ("stream", framework.stream)):
        if batch:
            figures[figure] = await median_seconds(partial(batch, actor, BATCH), least=2) / BATCH
    if framework.spawns_processes:
        spawns = []
        for _ in range(7):
            start = clock()
            await ask(new := await framework.spawn(), "echo", 1)
            spawns.append(clock() - start)
            await framework.end(new)
        figures["spawn"] = statistics.median(spawns)
    if framework.pipeline:
        figures |= await measure_arrays(framework, actor, ask)
    await framework.stop()
    return figures


async def measure_arrays(framework, actor, ask):
    import numpy as np

    figures = {}
    await ask(actor, "read", np.ones(1))  # so that no first call includes importing NumPy
    await asyncio.sleep(0.3)
    arrays = {size: np.random.default_rng(0).random(size * 125_000) for size in (1, 100)}
    for megabytes, array in arrays.items():  # before any repeats, which would warm Ray's store
        start = clock()
        assert await ask(actor, "read", array) == array[len(array) // 2]
        figures[f"first {megabytes}"] = clock() - start
    for megabytes, array in arrays.items():
        for method in ("read", "write"):
            figures[f"{method} {megabytes}"] = await median_seconds(
                partial(ask, actor, method, array)
            )
    if framework.share:
        figures["shared"] = await median_seconds(
            partial(ask, actor, "read", framework.share(array))
        )
    return figures


if __name__ == "__main__":
    print("\nfigures " + json.dumps(asyncio.run(measure(sys.argv[1]))), flush=True)
