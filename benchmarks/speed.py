"""The speed table: `python -m benchmarks.speed`."""

import argparse
import ast
import statistics
import subprocess

from benchmarks.frameworks import FRAMEWORKS
from benchmarks.measure import in_process
from benchmarks.tables import goal, row, table

IN_KERNEL = "In a kernel"
US, MS = 1e6, 1e3
# Label, figure, scale (None for a rate), the peers' figure if it is another, and the target ratio.
ROWS = [
    ("One awaited call, µs", "awaited", US, "call", 4),
    ("One blocking call, µs", "blocking", US, None, 1),
    ("Pipelined calls per second", "pipelined", None, None, 10),
    ("Streamed items per second", "stream", None, None, 10),
    ("Ordinary 1 MB argument, µs", "read 1", US, None, 8),
    ("... its first call, µs", "first 1", US, None, 1),
    ("... written to, µs", "write 1", US, None, None),
    ("Ordinary 100 MB argument, ms", "read 100", MS, None, 5),
    ("... its first call, ms", "first 100", MS, None, 1),
    ("... written to, ms", "write 100", MS, None, None),
    ("Shared 100 MB argument, µs", "shared", US, None, 10),
    ("New process to first reply, ms", "spawn", MS, None, 20),
    ("Import to first reply, ms", "start", MS, None, 1.5),
    ("Whole system, PSS in MB", "memory", 1e-6, None, 1.3),
]


def run(name):
    return run_in_kernel() if name == IN_KERNEL else in_process("benchmarks.measure", name)


def run_in_kernel():
    from jupyter_client.manager import run_kernel

    cell = "from benchmarks.measure import measure\nfigures = await measure('Pulsing', False)"
    with run_kernel(kernel_name="pulsing", stderr=subprocess.DEVNULL) as kernel:
        reply = kernel.execute_interactive(cell, user_expressions={"figures": "figures"})
    return ast.literal_eval(reply["content"]["user_expressions"]["figures"]["data"]["text/plain"])


def show(value, scale):
    if value is None:
        return ""
    value = value * scale if scale else 1 / value
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("peers", nargs="*", default=list(FRAMEWORKS)[1:])
    args = parser.parse_args()
    names = ["Pulsing", IN_KERNEL, *(name for name in args.peers if name != "Pulsing")]
    runs = [{name: run(name) for name in names} for _ in range(args.runs)]

    def median(name, figure):
        values = [value for each in runs if (value := each[name].get(figure))]
        compared = name != "Manager" or figure == "blocking"
        return statistics.median(values) if values and compared else None

    table("Work", *names, "Ratio to the best", "Target")
    for label, figure, scale, theirs, target in ROWS:
        ours = [median(name, figure) for name in names[:2]]
        peers = [median(name, theirs or figure) for name in names[2:]]
        best = min(filter(None, peers), default=None)
        ratios = [best / value for value in ours if best and value]
        verdict = goal(f"{target}x", all(r >= target for r in ratios)) if target else ""
        cells = [show(value, scale) for value in (*ours, *peers)]
        row(label, *cells, ", ".join(f"{r:.1f}x" for r in ratios), verdict)


if __name__ == "__main__":
    main()
