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


def soak(label, count, step):
    began, samples = clock(), []
    for _ in range(PARTS):
        for number in range(count // PARTS):
            step(number)
        time.sleep(0.2)  # for the spare worker to be forked
        samples.append(held())
    (early, early_fds), (late, late_fds) = samples[0], samples[-1]
    flat = late < early * 1.05 and late_fds <= early_fds + 10
    figures = f"{early:.1f} to {late:.1f} MB", f"{early_fds} to {late_fds}"
    row(f"{count:,} {label}", seconds(clock() - began), *figures, goal("flat", flat))


def main():
    actor = Actor.spawn()
    values = [*range(96), {"a": [1.5]}, "text" * 5000, np.ones(50_000), pk.shm.zeros(50_000)]

    def spawn(number):
        new = Actor.spawn()
        assert new.echo(number).result() == number
        pk.stop(new)

    table("Work", "Took", "Memory, first tenth to last", "Descriptors", "Target")
    soak("calls, some with arrays", 1_000_000, lambda n: actor.echo(values[n % 100]).result())
    soak("spawns", 10_000, spawn)


if __name__ == "__main__":
    main()
