"""A small single-threaded process that has imported what workers need, and forks them on request.

It forks twice, so that each worker becomes a child of the node, which is a subreaper. A template
can then be dropped, or killed, and no worker notices.
"""

import gc
import marshal
import os
import signal
import socket
from importlib import import_module

from pulsing_kernel.worker import linux

REQUESTS_FD = 3


def main(entry: str, preload: list[str]) -> None:
    """Serve the node. In each new worker, call `main(fd)` of the module `entry`, with its link."""
    linux.die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    worker = import_module(entry)
    for name in preload:
        import_module(name)
    requests = socket.socket(fileno=REQUESTS_FD)
    requests.set_inheritable(False)
    gc.freeze()  # collections in a worker would otherwise copy every page that holds an object
    while True:
        message, fds, _, _ = socket.recv_fds(requests, 4096, 3, socket.MSG_CMSG_CLOEXEC)
        if not message:
            os._exit(0)
        for name in marshal.loads(message):
            try:
                import_module(name)
            except Exception:  # the worker's own import will report it
                continue
            gc.freeze()
        pid = _fork_orphan()
        if pid == 0:
            requests.close()
            link, stdout, stderr = fds
            os.setsid()
            for fd, standard in ((stdout, 1), (stderr, 2)):
                os.dup2(fd, standard)
                os.close(fd)
            os.set_inheritable(link, False)
            worker.main(link)
            return
        for fd in fds:
            os.close(fd)
        requests.send(marshal.dumps(pid))


def _fork_orphan() -> int:
    """0 in the new process. In the template, its pid once it is the node's child, or -errno."""
    reading, writing = os.pipe()
    try:
        if (middle := os.fork()) == 0:
            try:
                pid = os.fork()
            except OSError as error:
                pid = -(error.errno or 1)
            if pid == 0:
                return 0
            os.write(writing, marshal.dumps(pid))
            os._exit(0)
        os.waitpid(middle, 0)
        os.set_blocking(reading, False)
        return int(marshal.loads(os.read(reading, 64)))
    except OSError as error:
        return -(error.errno or 1)
    finally:
        os.close(reading)
        os.close(writing)
