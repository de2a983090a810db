"""placement="ray" beside plain Ray, on one machine: `python -m benchmarks.cluster`."""

import asyncio

import numpy as np

import pulsing_kernel as pk
from benchmarks.frameworks import Ray, Work
from benchmarks.tables import goal, row, seconds, side_by_side, table


async def main():
    await (peer := Ray()).start()
    from ray.util import ActorPool

    ray, count = peer.ray, 500
    plain = [ray.remote(num_cpus=0)(Work).remote() for _ in range(2)]
    pool = pk.remote(Work, placement="ray").pool(2)
    ray.get([actor.echo.remote(0) for actor in plain]), pool.echo.broadcast(0).result()
    ours, theirs = pool[0], plain[0]
    array, large = np.ones(125_000), np.ones(12_500_000)
    shared, stored = pk.shm.share(large, readonly=True), ray.put(large)

    def mapped(n):
        return (
            lambda: list(pool.crunch.map([n] * 100, progress=False)),
            lambda: list(ActorPool(plain).map(lambda a, v: a.crunch.remote(v), [n] * 100)),
        )

    def called(method, our_value, their_value):
        return (
            lambda: getattr(ours, method)(our_value).result(),
            lambda: ray.get(getattr(theirs, method).remote(their_value)),
        )

    work = {
        "One call": called("echo", 1, 1),
        f"{count} pipelined calls": (
            lambda: pk.gather([ours.echo(i) for i in range(count)]).result(),
            lambda: ray.get([theirs.echo.remote(i) for i in range(count)]),
        ),
        "`map` of 100 trivial items": mapped(1),
        "`map` of 100 items of 2 ms": mapped(150_000),
        "Ordinary 1 MB argument": called("read", array, array),
        "... written to": called("write", array, array),
        "Read-only shared 100 MB argument": called("read", shared, stored),
    }
    table("Work", 'placement="ray"', "Plain Ray", "Time over Ray's", "Target")
    for label, steps in work.items():
        mine, plain_time = side_by_side(steps, rounds=15, budget=0.1)
        verdict = goal("+15%", mine <= 1.15 * plain_time)
        row(label, seconds(mine), seconds(plain_time), f"{mine / plain_time - 1:+.0%}", verdict)


if __name__ == "__main__":
    asyncio.run(main())
