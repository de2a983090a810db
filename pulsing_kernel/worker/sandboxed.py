"""The entry point of the sandbox template's processes. Each is the warden of one sandbox."""

import os
import signal
import socket
import sys
import tempfile

import pulsing_kernel
from pulsing_kernel.sandbox import confine, warden
from pulsing_kernel.sandbox.spec import Spec
from pulsing_kernel.sandbox.startup.sitecustomize import fork_by_default
from pulsing_kernel.transport import event_loops
from pulsing_kernel.transport.import_hooks import after_import
from pulsing_kernel.transport.linux import close_from
from pulsing_kernel.worker import linux
from pulsing_kernel.worker_protocol import sdk

_CHANNEL_FD = 3

confine.prepare()
after_import("multiprocessing", fork_by_default)
event_loops.provide(sdk.event_loop)
# No node can be reached from here, so these two go through the worker's host.
vars(pulsing_kernel).update(request=sdk.request, service=sdk.Service)


def main(link: int) -> None:
    linux.die_with_parent(signal.SIGTERM)  # which it survives for long enough to end its tree
    linux.set_name("pulsing-warden")
    with socket.socket(fileno=link) as node:
        lifeline, *channel = socket.recv_fds(node, 1, 2)[1]
    warden.guard(socket.socket(fileno=lifeline), channel, lambda spec: _run(spec, channel))


def _run(spec: Spec, channel: list[int]) -> None:
    linux.die_with_parent()
    for fd in channel:
        os.dup2(fd, _CHANNEL_FD)
        os.set_inheritable(_CHANNEL_FD, bool(spec.argv))
    close_from(_CHANNEL_FD + len(channel))
    if spec.argv:
        for number in (signal.SIGINT, signal.SIGPIPE):
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execvp(spec.argv[0], spec.argv)
        except (OSError, ValueError) as error:
            os.write(2, f"cannot run {spec.argv[0]!r}: {error}\n".encode())
            os._exit(127)
    assert spec.entry is not None
    linux.set_name("pulsing-sandbox")
    linux.line_buffer_c_output()
    sys.stdout, sys.stderr = (
        open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        for fd in (1, 2)
    )
    sys.path[:0], sys.dont_write_bytecode, tempfile.tempdir = spec.site, True, None
    sdk.serve(socket.socket(fileno=_CHANNEL_FD), spec.entry)
