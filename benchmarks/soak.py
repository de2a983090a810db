"""Memory and descriptors over a long life: `python -m benchmarks.soak`."""

import time

import numpy as np
import psutil

import pulsing_kernel as pk
from benchmarks.frameworks import Work
from benchmarks.tables import clock, goal, row, seconds, table

PARTS = 10
Actor = pk.remote(Work)


def held():
    """The private megabytes and the descriptors of this process and all below it."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    megabytes = sum(process.memory_full_info().uss for process in family) / 1e6
    return megabytes, sum(process.num_fds() for process in family)


def soak(label, steps, step):
    began, samples = clock(), []
    for _ in range(PARTS):
        for number in range(steps // PARTS):
            step(number)
        time.sleep(0.2)  # for the spare worker to be forked
        samples.append(held())
    (half, half_fds), (end, end_fds) = samples[PARTS // 2 - 1], samples[-1]
    flat = end < half * 1.02 and end_fds <= half_fds + 5
    figures = (", ".join(f"{value:.0f}" for value in each) for each in zip(*samples, strict=True))
    row(label, seconds(clock() - began), *figures, goal("flat", flat))


def main():
    actor = Actor.spawn()
    values = [*range(96), {"a": [1.5]}, "text" * 5000, np.ones(50_000), pk.shm.zeros(50_000)]

    def spawn_ten(number):
        pool = Actor.pool(10)
        assert pool.echo.broadcast(number).result() == [number] * 10
        pk.stop(pool)

    table("Work", "Took", "Private MB after each tenth", "Descriptors", "Target")
    soak("1,000,000 calls", 1_000_000, lambda n: actor.echo(values[n % 100]).result())
    soak("10,000 spawns", 1000, spawn_ten)


if __name__ == "__main__":
    main()
