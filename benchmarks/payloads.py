"""Values of many kinds and sizes, beside the peers: `python -m benchmarks.payloads`.

Each framework runs in a fresh process. `--largest` measures the largest size of each kind instead.
"""

import argparse
import asyncio
import json
import statistics

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.measure import in_process, sample
from benchmarks.tables import compare, p99
from benchmarks.values import KINDS, make

SIZES = {"100 B": 100, "10 kB": 10**4, "1 MB": 10**6, "100 MB": 10**8, "1 GB": 10**9}
MANY_OBJECTS = "nested dict", "dataclasses"  # a gigabyte of these takes ten in each process
SLOW_SECONDS = 1  # a call that takes longer is timed only twice


def cases(largest):
    for kind in KINDS:
        sizes = list(SIZES)[: -1 if kind in MANY_OBJECTS else None]
        for size in sizes[-1:] if largest else sizes[:-1]:
            yield kind, size


async def measure(name, largest):
    framework = FRAMEWORKS[name]()
    await framework.start()
    actor, call, figures = await framework.spawn(), framework.wait or framework.send, {}
    for kind, size in cases(largest):
        if (name, kind) == ("Xoscar", "torch tensor"):  # it stalls at 1 MB
            continue
        value = make(kind, SIZES[size])
        await sample(lambda: call(actor, "prepare", (kind, SIZES[size])), 0, 1)  # noqa: B023
        for role, method, argument in (("argument", "take", value), ("result", "give", None)):
            step = lambda: call(actor, method, argument)  # noqa: B023, E731
            times = await sample(step, 0, 2)
            if times[-1] < SLOW_SECONDS:
                times = await sample(step, 0.15, 5)
            figures[f"{kind}, {size}, {role}"] = statistics.median(times), p99(times)
    await framework.stop()
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", action="store_true")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    parser.add_argument("peers", nargs="*", default=["Ray", "Dask", "Xoscar", "Monarch"])
    args = parser.parse_args()
    if args.only:
        print("\nfigures " + json.dumps(asyncio.run(measure(args.only, args.largest))), flush=True)
    else:
        flags = ["--largest"] * args.largest
        names = "Pulsing", *args.peers
        compare({n: in_process("benchmarks.payloads", *flags, "--only", n) for n in names})
