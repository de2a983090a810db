"""Ways of using actors, beside the peers: `python -m benchmarks.patterns`."""

import asyncio
import json
import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.measure import in_process, sample
from benchmarks.tables import compare, p99, timings

CALLERS = 16


async def measure(name):
    framework = FRAMEWORKS[name]()
    await framework.start()
    crowd = 4 * len(os.sched_getaffinity(0))
    actors = [await framework.spawn() for _ in range(crowd)]
    actor, send, times = actors[0], framework.send, {}

    async def ask(actor, method, value):
        return await send(actor, method, value)

    async def fan_out(method, value):
        await asyncio.gather(*[ask(each, method, value) for each in actors])

    await fan_out("echo", 0)
    waiter = await framework.spawn_async()
    await ask(waiter, "relay", actor)
    times["Async method"] = await sample(lambda: ask(waiter, "echo", 1))
    times["Actor to actor, through an async method"] = await sample(
        lambda: ask(waiter, "relay", None)
    )

    async def caller():
        return await sample(lambda: ask(actor, "echo", 1))

    every = await asyncio.gather(*[caller() for _ in range(CALLERS)])
    times[f"A call, with {CALLERS} tasks calling"] = [took for own in every for took in own]
    if framework.wait:
        with ThreadPoolExecutor(CALLERS) as threads:
            every = threads.map(timings, [lambda: framework.wait(actor, "echo", 1)] * CALLERS)
        times[f"A call, with {CALLERS} threads calling"] = [took for own in every for took in own]
    times[f"A trivial call to each of {crowd} actors"] = await sample(lambda: fan_out("echo", 1))
    times[f"1 ms of work for each of {crowd} actors"] = await sample(
        lambda: fan_out("crunch", 70_000)
    )
    if framework.stream:
        times["A stream of 10 items"] = await sample(lambda: framework.stream(actor, 10))
    if framework.map:
        times["Pool map of 200 trivial items"] = await sample(
            lambda: framework.map(actors[:2], 200)
        )
    await framework.stop()
    return {label: (statistics.median(each), p99(each)) for label, each in times.items()}


if __name__ == "__main__":
    if sys.argv[1:2] == ["--only"]:
        print("\nfigures " + json.dumps(asyncio.run(measure(sys.argv[2]))), flush=True)
    else:
        names = "Pulsing", *(sys.argv[1:] or ["Ray", "Xoscar", "Monarch"])
        compare({name: in_process("benchmarks.patterns", "--only", name) for name in names})
