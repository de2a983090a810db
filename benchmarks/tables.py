"""Timing and printing, for all the benchmarks."""

import statistics
import time

clock = time.perf_counter


def timings(step, budget=0.4, least=5):
    """The seconds that each run of `step` took, repeated for about `budget` seconds."""
    times, end = [], clock() + budget
    while len(times) < least or clock() < end:
        start = clock()
        step()
        times.append(clock() - start)
    return times


def side_by_side(steps, rounds=5, budget=0.2):
    """The median time of each step. They take turns, so that drift affects them alike."""
    times = [[] for _ in steps]
    for _ in range(rounds):
        for step, own in zip(steps, times, strict=True):
            own += timings(step, budget, least=1)
    return [statistics.median(own) for own in times]


def p99(times):
    return sorted(times)[int(len(times) * 0.99)]


def seconds(value):
    for scale, unit in ((1e-6, "µs"), (1e-3, "ms"), (1, "s")):
        if value < 999.5 * scale or scale == 1:
            return f"{value / scale:.3g} {unit}"


def goal(target, met):
    return target if met else f"{target} (missed)"


def table(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def compare(figures):
    """Each framework's (p50, p99) by label: print Pulsing's beside those of the best peer."""
    ours = figures.pop("Pulsing")
    table("Work", "p50", "p99", "Best peer", "Its p50", "Its p99", "Ratio")
    for label, mine in ours.items():
        peers = [(theirs[label], name) for name, theirs in figures.items() if label in theirs]
        best, name = min(peers, default=(mine, "none"))
        ratio = goal(f"{best[0] / mine[0]:.1f}x", best[0] >= 2 * mine[0])
        row(label, *map(seconds, mine), name, *map(seconds, best), ratio)


def peer_table():
    table("Work", "Pulsing", "Peer", "Its time", "Ratio", "Target")


def report(work, ours, peer, theirs, target=None):
    verdict = goal(f"{target:g}x", theirs / ours >= target) if target else ""
    row(work, seconds(ours), peer, seconds(theirs), f"{theirs / ours:.1f}x", verdict)
