"""Starting, finding and ending the node that this process owns."""

import atexit
import errno
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pulsing_kernel.protocol import settings
from pulsing_kernel.protocol.addresses import link_address, new_id
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.transport import attachment, interrupts, threads
from pulsing_kernel.transport.attachment import Attachment
from pulsing_kernel.transport.call import Call
from pulsing_kernel.transport.channel import peer_of
from pulsing_kernel.transport.launch import launch
from pulsing_kernel.transport.link import Request

if TYPE_CHECKING:
    from pulsing_kernel.client.route import Route

_ADOPTION_SECONDS = 10
_SHUTDOWN_SECONDS = 40  # the node gives `on_stop` hooks 30


class Frontend:
    """Whom this process works for. The Jupyter extension replaces it."""

    key: str | None = None  # the same for the next kernel, which can then find the node

    def about(self) -> dict[str, Any]:
        return {"kind": "script", "label": os.path.basename(sys.argv[0])}

    def show(self, actor: str, cell: int, stream: str, text: str) -> None:
        """Pass on what an actor printed or displayed."""
        if stream == "display":
            import json

            plain = json.loads(text)["data"].get("text/plain")
            stream, text = "stdout", f"{plain}\n" if plain else ""
        file = getattr(sys, stream)
        with suppress(OSError, ValueError):  # it has been closed
            file.write(text.encode(errors="replace").decode())
            file.flush()


class _Owned:
    def __init__(self, node: Attachment, pid: int) -> None:
        self.node = node
        self.pid = pid
        self.expected_to_end = False
        self.ended: Call[None] = Call("the node's end", node.source)
        node.on_end.append(self._on_end)

    def _on_end(self) -> None:
        if not self.expected_to_end:
            note(f"The node has ended, and {_losses()} with it. The next use starts a new one.")
            threads.workers.submit(self.reap)
        self.ended.finish()

    def reap(self) -> None:
        with suppress(ChildProcessError):  # it was an earlier kernel's child
            os.waitpid(self.pid, 0)


frontend = Frontend()
routes: dict[str, Route] = {}  # to living actors, by id
registered: dict[str, Any] = {}  # the latest actor class of each name, for actors@1
_owned: _Owned | None = None
_lock = threading.RLock()


def node() -> Attachment:
    """This process's link to its node, which is started on first use."""
    return attachment.current or _attach()


def note(text: str) -> None:
    print(text, file=sys.stderr)


def _losses() -> str:
    names = [route.name for route in list(routes.values()) if not route.name.startswith("system/")]
    listed = f" ({', '.join(names[:10])}{', ...' * (len(names) > 10)})" if names else ""
    return f"its actors{listed}, services and published names"


def register(name: str, actor_class: object) -> None:
    registered[name] = actor_class
    if _owned and _owned.node.alive:
        _owned.node.tell("types", [name])


def catch_up_output() -> None:
    """An actor has printed: show that before its result, or pass the duty to our own caller."""
    if _owned is None:
        attachment.printed = True
    else:
        _owned.node.source.catch_up()


def shut_down() -> None:
    """Stop every actor, kept ones too, and wait for the node to end."""
    with _lock:
        if _owned is None or _owned.expected_to_end or not _owned.node.alive:
            return
        owned, _owned.expected_to_end = _owned, True
    owned.node.tell("shut_down")
    try:
        owned.ended.result(_SHUTDOWN_SECONDS)
    except TimeoutError, KeyboardInterrupt:
        os.kill(owned.pid, signal.SIGKILL)
        owned.node.close()
    owned.reap()


def leave() -> None:
    """Let go of the node, so that what is kept waits for the next kernel."""
    with _lock:
        if _owned is not None:
            _owned.expected_to_end = True
            _owned.node.close()


@interrupts.protected
def _attach() -> Attachment:
    global _owned
    interrupts.guard()
    if (shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()) is not None:
        shell.extension_manager.load_extension("pulsing_kernel")  # only the first time
    with _lock:
        if attachment.current is not None:
            return attachment.current
        if attachment.inherited_key is not None:
            return _join(attachment.inherited_key)
        settings.shm_quota()  # a mistake shows here, and not as a node that cannot start
        claim = frontend.about(), settings.keep_seconds() if frontend.key else 0
        key = frontend.key or os.urandom(8).hex()
        attached, pid = _start(key, claim) or _adopt(key, claim) or _start(key, claim) or (None, 0)
        if attached is None:
            raise ServiceError(Code.UNAVAILABLE, "this kernel's earlier node does not answer")
        _owned = _Owned(attached, pid)
        attached.tell("types", list(registered))
        return attached


def _start(key: str, claim: tuple[Any, ...]) -> tuple[Attachment, int] | None:
    """None if a node is there already. Requests wait in the socket while the new one boots."""
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(link_address(key))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return None
            raise
        listener.listen(1024)
        args = new_id(), key, worth_preloading()
        pid = launch("pulsing_kernel.node.main", args, listener.fileno(), os.environ)
        attached = _join(key)
    attached.tell("own", *claim)
    return attached, pid


def _adopt(key: str, claim: tuple[Any, ...]) -> tuple[Attachment, int] | None:
    """None if the node ends instead, as it does when it has nothing to keep."""
    attached = None
    try:
        attached = _join(key)
        pid = attached.request("own", *claim).result(_ADOPTION_SECONDS)
    except ServiceError, TimeoutError:
        if attached is not None:
            attached.close()
        return None
    return attached, pid


def _join(key: str) -> Attachment:
    sock = socket.socket(socket.AF_UNIX)
    if sock.connect_ex(link_address(key)) or peer_of(sock)[1] != os.getuid():
        sock.close()
        raise ServiceError(Code.UNAVAILABLE, "the node has ended")
    attached = Attachment(sock, key)
    attached.source.release()
    return attached


def worth_preloading() -> list[str]:
    """Modules that this process uses, that are slow to import, and that are safe to fork."""
    return [name for name in ("asyncio", "numpy") if name in sys.modules]


def _on_output(request: Request, batch: list[tuple[str, int, str, str]]) -> None:
    for entry in batch:
        frontend.show(*entry)


def _after_fork() -> None:
    global _owned, _lock
    _owned, _lock = None, threading.RLock()


attachment.handlers["output"] = _on_output
atexit.register(shut_down)
os.register_at_fork(after_in_child=_after_fork)
