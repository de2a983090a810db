"""A process that runs one actor."""

import faulthandler
import gc
import os
import pickle
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pulsing_kernel.protocol.frames import STACK_SIGNAL
from pulsing_kernel.protocol.records import Birth, Surroundings
from pulsing_kernel.runtime import upgrade
from pulsing_kernel.runtime.callers import Inbound, SocketCaller
from pulsing_kernel.runtime.life import Life
from pulsing_kernel.sandbox.startup.sitecustomize import fork_by_default
from pulsing_kernel.transport import attachment, parcel, pickling, reactor
from pulsing_kernel.transport.call import Call
from pulsing_kernel.transport.import_hooks import after_import
from pulsing_kernel.transport.link import Request
from pulsing_kernel.worker import linux, output, rich_output
from pulsing_kernel.worker.engine import OwnThread

_REHEARSAL = pickling.Pickler().dumps(type("Rehearsal", (), {"method": lambda self: None}))


class ProcessLife(Life):
    is_main = True

    def on_ended(self) -> None:
        self.actor.engine.wake()


def prepare() -> None:
    """Most of a start is copying the pages that it touches, so touch them before it is wanted."""
    reactor.current()
    linux.volunteer_for_oom_kill()
    dict(os.environ)
    pickle.loads(_REHEARSAL)


def main(link_fd: int) -> None:
    node = attachment.Attachment(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, link_fd), "")
    node.on_end.append(lambda: os._exit(1))
    life, around = await_birth(node, [])
    linux.set_name(life.actor.name)
    _settle_into(around)
    after_import("multiprocessing", fork_by_default)
    faulthandler.enable(2, all_threads=False, c_stack=False)  # or it would bury the last prints
    faulthandler.register(STACK_SIGNAL, 2)
    serve(life, reads=True)
    sys.exit(life.exit_code)


def await_birth(
    node: attachment.Attachment, parts: list[Callable[[], Any]]
) -> tuple[Life, Surroundings]:
    """Wait to be told which actor to be. `parts` gives its arguments, if the node does not."""
    inbound = Inbound()
    born: Call[tuple[Life, Surroundings]] = Call("the birth", node.source)

    def recipe() -> tuple[type, Any, Any]:
        # The one use empties the list, which frees their memory.
        (cls, (args, kwargs)), _ = pickling.install(lambda: [parts.pop(0)() for _ in "12"])
        return cls, args, kwargs

    def on_birth(
        request: Request, key: str, birth: Birth, around: Surroundings, *parcels: tuple[bytes, int]
    ) -> None:
        node.key = key
        parts[:0] = [_opener(request, body, count) for body, count in parcels]
        life = ProcessLife(birth, recipe, 1, lambda a: OwnThread(a, inbound), lambda: inbound)
        life.start()
        born.finish((life, around))

    attachment.handlers["birth"] = on_birth
    try:
        return born.result()
    finally:
        node.source.release()


def serve(life: Life, *, reads: bool) -> None:
    """Run the actor on this thread until it has ended, and then let go of what it held."""
    output.capture(life.actor.id)
    rich_output.install()
    engine = life.actor.engine
    assert isinstance(engine, OwnThread)
    engine.serve(lambda: life.ended, life.birth["is_async"], reads)
    for caller in list(life.actor.callers):
        if isinstance(caller, SocketCaller):
            caller.channel.wait_flushed(0.5)
    life.actor.instance = life.actor.last_error = None
    gc.collect()  # closes the actor's files, even if a thread of its own holds up the exit
    output.release()


def _opener(request: Request, body: bytes, count: int) -> Callable[[], Any]:
    attached = parcel.adopt_descriptors([request.fds.pop(0) for _ in range(count)])
    return lambda: parcel.unpack(body, attached)


def _settle_into(around: Surroundings) -> None:
    """Become what a fresh child of the spawning process would be."""
    for name in os.environ.keys() - around["env"].keys():
        del os.environ[name]
    os.environ.update({k: v for k, v in around["env"].items() if os.environ.get(k) != v})
    time.tzset()
    with suppress(OSError):  # the folder or the cores have gone since the spawn
        os.chdir(around["cwd"])
    with suppress(OSError):
        os.sched_setaffinity(0, around["cpus"])
    os.umask(around["umask"])
    sys.path[:], sys.argv[:] = around["path"], around["argv"]
    for folder in [folder for folder, finder in sys.path_importer_cache.items() if finder is None]:
        del sys.path_importer_cache[folder]  # it may exist by now
    upgrade.mark_loaded()
    if random := sys.modules.get("numpy.random"):
        random.seed()
