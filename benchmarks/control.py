"""The control plane: `python -m benchmarks.control`."""

import statistics
import subprocess
import sys

import zmq
from jupyter_client.manager import run_kernel

import pulsing_kernel as pk
from benchmarks.tables import goal, p99, row, seconds, side_by_side, table, timings

ECHO = """if True:
    import zmq
    socket = zmq.Context().socket(zmq.ROUTER)
    socket.bind("ipc://*")
    print(socket.last_endpoint.decode(), flush=True)
    while True:
        socket.send_multipart(socket.recv_multipart())
"""
HANG = """
import pulsing_kernel as pk, threading
@pk.remote
class Stuck:
    def hang(self): threading.Event().wait()
pk.extensions.mount("stuck@1", Stuck.spawn(), timeout=600).hang()
address = pk.request("runtime@1", "node_info").result()["addr"]
"""


def ping(system):
    return lambda: system.request("runtime@1", "ping").result()


def pings():
    address = pk.request("runtime@1", "node_info").result()["addr"]
    with (
        subprocess.Popen([sys.executable, "-c", ECHO], stdout=subprocess.PIPE) as echo,
        zmq.Context().socket(zmq.DEALER) as socket,
        pk.connect(address) as outside,
    ):
        socket.connect(echo.stdout.readline().decode().strip())
        steps = lambda: (socket.send(b"ping"), socket.recv()), ping(pk.system()), ping(outside)
        bare, *ours = side_by_side(steps)
        echo.kill()
    for label, took in zip(("its own process", "another, over ZeroMQ"), ours, strict=True):
        figures = f"{seconds(took)}: {took / bare:.1f}x a bare ZeroMQ round trip of {seconds(bare)}"
        row(f"Ping from {label}", figures, goal("3x", took < 3 * bare))


def in_a_kernel():
    with run_kernel(kernel_name="pulsing", stderr=subprocess.DEVNULL) as kernel:
        reply = kernel.execute(HANG, user_expressions={"it": "address"}, reply=True)
        address = reply["content"]["user_expressions"]["it"]["data"]["text/plain"].strip("'")
        cells = "pass", "%pulsing call runtime@1 ping", "%pulsing"
        times = side_by_side([lambda c=cell: kernel.execute(c, reply=True) for cell in cells])
        for cell, took in zip(cells[1:], times[1:], strict=True):
            row(f"`{cell}`", f"{seconds(took)}; an empty cell takes {seconds(times[0])}", "")
        command = [sys.executable, "-m", "pulsing_kernel.cli", "ps", "--node", address]
        took = statistics.median(timings(lambda: subprocess.check_output(command)))
        row("`pulsing-kernel ps`", seconds(took), "")
        kernel.execute("sum(range(300_000_000))")
        with pk.connect(address) as outside:
            worst = p99(timings(ping(outside), budget=2))
        label = "Ping p99 while a cell holds the GIL and an endpoint hangs"
        row(label, seconds(worst), goal("5 ms", worst < 0.005))


def lists():
    actors, each = [], []
    for count in (10, 100, 1000):
        actors += [pk.remote(dict).spawn() for _ in range(count - len(actors))]
        pk.gather([actor.copy() for actor in actors]).result()
        took = statistics.median(timings(lambda: pk.request("actors@1", "list").result()))
        each.append(took / count)
        figures = f"{seconds(took)}, or {seconds(each[-1])} each"
        row(f"`actors@1 list` of {count:,}", figures, goal("linear", each[-1] <= 1.2 * each[0]))


def main():
    table("Work", "Result", "Target")
    for measure in (pings, in_a_kernel, lists):
        measure()


if __name__ == "__main__":
    main()
