"""Many actors, large state and an idle system: `python -m benchmarks.scale`."""

import resource
import statistics
import subprocess
import time

import psutil
from jupyter_client.manager import KernelManager

import pulsing_kernel as pk
from benchmarks.holder import Holder
from benchmarks.measure import total_pss
from benchmarks.tables import clock, goal, row, seconds, table, timings


def crowd(count, placement):
    start = clock()
    actors = [pk.remote(Holder, placement=placement).spawn() for _ in range(count)]
    pids = pk.gather([actor.pid() for actor in actors]).result()
    return actors, pids, clock() - start


def many_actors():
    actors, pids, took = crowd(500, "process")
    private = max(psutil.Process(pid).memory_full_info().uss for pid in pids) / 1e6
    figures = f"{seconds(took)} to start; at most {private:.1f} MB private each"
    row("500 process actors under `ulimit -n 1024`", figures, goal("5 MB", private <= 5))
    pk.stop(pk.Pool(actors), 30)
    before = total_pss()
    actors, _, took = crowd(10_000, "kernel")
    figures = f"{seconds(took)} to start; {(total_pss() - before) / 1e7:.0f} kB each"
    row("10,000 kernel-placed actors", figures, "")
    pk.shutdown()


def upgrades():
    for size in (1000, 10**9):
        actor = pk.remote(Holder).spawn(size)
        took = statistics.median(timings(lambda: pk.upgrade(actor)))  # noqa: B023
        row(f"Upgrade with {size:,} bytes of state", seconds(took), goal("10 ms", took < 0.01))


def one_array_many_readers():
    array = pk.shm.zeros(250_000_000)
    array.fill(1)
    before, pool = total_pss(), pk.remote(Holder).pool(8)
    assert pool.total.broadcast(array).result() == [len(array)] * 8
    tables = sum(_page_tables(pid) for pid in pool.pid.broadcast().result())
    extra = (total_pss() - before + tables) / array.nbytes
    figures = f"{extra:.1%} extra, with the actors and their page tables"
    row("2 GB shared, read by 8 actors", figures, goal("5%", extra < 0.05))


def _page_tables(pid):
    with open(f"/proc/{pid}/status") as status:
        return int(status.read().partition("VmPTE:")[2].split()[0]) * 1024


def _start(name):
    start, manager = clock(), KernelManager(kernel_name=name)
    manager.start_kernel(stderr=subprocess.DEVNULL)
    client = manager.client()
    client.start_channels()
    client.execute("pass", reply=True, timeout=60)
    return manager, client, clock() - start


def kernel():
    times = {"python3": [], "pulsing": []}
    for name in [*times] * 9:
        manager, client, took = _start(name)
        times[name].append(took)
        client.stop_channels()
        manager.shutdown_kernel(now=True)
        time.sleep(0.3)
    stock, ours = map(statistics.median, times.values())
    figures = f"{seconds(ours)}, stock {seconds(stock)}: {ours / stock - 1:+.0%}"
    row("Kernel start to first result", figures, goal("+10%", ours < 1.1 * stock))

    manager, client, _ = _start("pulsing")
    client.execute("import pulsing_kernel as pk; p = await pk.remote(dict).pool(8)", reply=True)
    time.sleep(6)
    family = psutil.Process(manager.provisioner.pid)
    family = [family, *family.children(recursive=True)]
    before = sum(map(_cpu_seconds, family))
    time.sleep(10)
    share = (sum(map(_cpu_seconds, family)) - before) / 10
    row("Idle kernel, node and 8 actors", f"{share:.2%} of a core", goal("0.5%", share < 0.005))
    client.stop_channels()
    manager.shutdown_kernel()


def _cpu_seconds(process):
    """To the nanosecond, where psutil counts in ticks of 10 ms."""
    total = 0
    for thread in process.threads():
        with open(f"/proc/{process.pid}/task/{thread.id}/schedstat") as figures:
            total += int(figures.read().split()[0])
    return total / 1e9


def main():
    pk.shutdown()  # a kernel has started its node already
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    table("Work", "Result", "Target")
    for measure in (kernel, upgrades, one_array_many_readers, many_actors):
        measure()


if __name__ == "__main__":
    main()
