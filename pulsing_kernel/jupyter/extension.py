"""`%load_ext pulsing_kernel`: ties the node to this kernel's life, and actors' output to cells."""

import asyncio
import signal
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from pulsing_kernel.client import session
from pulsing_kernel.jupyter import magics
from pulsing_kernel.jupyter.frontend import Notebook
from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.transport import attachment

_MOST_NAMES = 5


def load_ipython_extension(shell: Any) -> None:
    magics.register(shell)
    shell.display_formatter.mimebundle_formatter.for_type_by_name(
        "pulsing_kernel.client.system", "ServiceProxy", _show_service
    )
    if isinstance(session.frontend, Notebook):  # %reload_ext
        return
    session.frontend = notebook = Notebook(shell)
    hooks = _CellHooks(notebook)
    shell.events.register("pre_run_cell", hooks.before)
    shell.events.register("post_run_cell", hooks.after)
    hooks.before()
    if kernel := getattr(shell, "kernel", None):
        _end_node_with(kernel)


def _show_service(proxy: Any) -> Any:
    from pulsing_kernel.jupyter.widgets import service_bundle

    return service_bundle(proxy._system, proxy._service)


def _end_node_with(kernel: Any) -> None:
    original = kernel.do_shutdown

    def do_shutdown(restart: bool) -> Any:
        (session.leave if restart else session.shut_down)()
        return original(restart)

    kernel.do_shutdown = do_shutdown


class _CellHooks:
    def __init__(self, notebook: Notebook) -> None:
        self._notebook = notebook
        self._loop_wakes = False
        self._noted: WeakKeyDictionary[Any, str] = WeakKeyDictionary()

    def before(self, info: object = None) -> None:
        self._notebook.begin_cell()
        if not self._loop_wakes and threading.current_thread() is threading.main_thread():
            # In ipykernel, an interrupt of a top-level await waits until the loop next wakes.
            # Once the loop handles any signal, every signal wakes it.
            with suppress(RuntimeError):  # no loop is running
                asyncio.get_running_loop().add_signal_handler(signal.SIGURG, int)
                self._loop_wakes = True

    def after(self, result: object = None) -> None:
        if session.routes and attachment.current is not None:
            with suppress(ServiceError, TimeoutError):  # what C code wrote belongs in this cell
                attachment.current.request("flush", None).result(1)
            self._note_older_code()

    def _note_older_code(self) -> None:
        from pulsing_kernel.client.upgrading import outdated

        found = {r: digest for r, digest in outdated().items() if self._noted.get(r) != digest}
        self._noted.update(found)
        if names := [route.name for route in found]:
            more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
            session.note(
                f"Running older code: {', '.join(names[:_MOST_NAMES])}{more}. "
                f"pk.upgrade({names[0]!r}) brings in the new code and keeps the state."
            )
