"""A small single-threaded process that has imported what workers need, and forks them.

It keeps one *spare* forked ahead, which takes the node's next request and becomes that worker.
Each is forked twice, so that it is a child of the node, which is a subreaper. A template can then
be dropped, or killed, and no worker notices.
"""

import gc
import marshal
import os
import select
import signal
import socket
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from pulsing_kernel.worker import linux

REQUESTS_FD = 3
_REST_SECONDS = 0.008  # leaves the cores to a new worker, unless another is wanted


def main(entry: str, preload: list[str]) -> None:
    """Serve the node. In each new worker, call `main(fd)` of the module `entry`, with its link.

    A spare calls that module's `prepare()`, if it has one, while it waits.
    """
    linux.die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    worker = import_module(entry)
    requests = socket.socket(fileno=REQUESTS_FD)
    requests.set_inheritable(False)
    poller = select.poll()
    poller.register(requests, select.POLLIN)
    while True:
        for name in preload:
            with suppress(Exception):  # the worker's own import will report it
                import_module(name)
        gc.freeze()  # collections in a worker would otherwise copy every page that holds an object
        ours, spares = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if (failure := _fork_orphan()) is None:
            ours.close()
            return worker.main(_become_worker(worker, requests, spares))  # type: ignore[no-any-return]
        spares.close()
        with ours, suppress(OSError, EOFError):  # the spare was killed
            if failure:
                for fd in _next_request(requests)[1]:
                    os.close(fd)
                requests.send(marshal.dumps(-failure))
            else:
                ours.send(b"adopted")
                preload = marshal.loads(ours.recv(4096))
        if any(events & select.POLLHUP for _, events in poller.poll(1000 * _REST_SECONDS)):
            os._exit(0)  # the node may have been killed before `die_with_parent`


def _fork_orphan() -> int | None:
    """None in the new process. In the template, 0 once that is the node's child, or an errno."""
    try:
        middle = os.fork()
    except OSError as error:
        return error.errno or 1
    if middle:
        return abs(os.waitstatus_to_exitcode(os.waitpid(middle, 0)[1]))
    try:
        if os.fork():
            os._exit(0)
    except OSError as error:
        os._exit(error.errno or 1)
    return None


def _next_request(requests: socket.socket) -> tuple[bytes, list[int]]:
    """Modules that later workers should find imported; and a link, stdout and stderr."""
    message, fds, _, _ = socket.recv_fds(requests, 4096, 3)
    if not message:  # the node has dropped this template
        os._exit(0)
    return message, fds


def _become_worker(worker: ModuleType, requests: socket.socket, template: socket.socket) -> int:
    os.setsid()
    with requests, template:
        if not template.recv(16):
            os._exit(1)
        linux.die_with_parent()
        getattr(worker, "prepare", int)()
        message, (link, stdout, stderr) = _next_request(requests)
        requests.send(marshal.dumps(os.getpid()))
        with suppress(OSError):  # the template was killed
            template.send(message)
    for fd, standard in ((stdout, 1), (stderr, 2)):
        os.dup2(fd, standard)
        os.close(fd)
    os.set_inheritable(link, False)
    return link
