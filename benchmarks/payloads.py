"""Values of many kinds and sizes, beside the peers: `python -m benchmarks.payloads`.

Each framework runs in a fresh process. `--gigabyte` measures 1 GB values instead.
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
LARGEST = {"nested dict": 10**6, "dataclasses": 10**6, "small arrays": 10**8}  # many objects
SLOW_SECONDS = 1  # a call that takes longer is timed only twice


def cases(sizes):
    for kind in KINDS:
        for size in sizes:
            if SIZES[size] <= LARGEST.get(kind, 10**9):
                yield kind, size


async def measure(name, sizes):
    framework = FRAMEWORKS[name]()
    await framework.start()
    actor, call, figures = await framework.spawn(), framework.wait or framework.send, {}
    for kind, size in cases(sizes):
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
    parser.add_argument("--gigabyte", action="store_true")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    parser.add_argument("peers", nargs="*", default=["Ray", "Dask", "Xoscar", "Monarch"])
    args = parser.parse_args()
    if args.only:
        chosen = list(SIZES)[-1:] if args.gigabyte else list(SIZES)[:-1]
        print("\nfigures " + json.dumps(asyncio.run(measure(args.only, chosen))), flush=True)
    else:
        flags = ["--gigabyte"] * args.gigabyte
        names = "Pulsing", *args.peers
        compare({n: in_process("benchmarks.payloads", *flags, "--only", n) for n in names})
