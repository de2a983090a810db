"""A notebook as the node's owner: where actors' output goes, and how the next kernel finds it."""

import contextvars
import itertools
import json
import os
import sys
import time
from typing import Any

from pulsing_kernel.client.session import Frontend
from pulsing_kernel.protocol.addresses import kernel_key
from pulsing_kernel.transport import attachment

# Jupyter drops all output past 3 MB in 3 seconds, so actors stay well under that together.
BURST_CHARACTERS = 1_200_000
CHARACTERS_PER_SECOND = 100_000
_REMEMBERED_CELLS = 1000


class Notebook(Frontend):
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._allowance = float(BURST_CHARACTERS)
        self._refilled = time.monotonic()
        self._cut_short: set[tuple[str, int]] = set()
        app = getattr(getattr(shell, "kernel", None), "parent", None)
        self._connection_file: str | None = getattr(app, "abs_connection_file", None)
        if self._connection_file:  # its name stays the same when Jupyter restarts the kernel
            self.key = kernel_key(self._connection_file)
        # Kept actors remember the numbers of an earlier kernel's cells.
        self._numbers = itertools.count(int.from_bytes(os.urandom(4)) >> 2)

    def about(self) -> dict[str, Any]:
        label = os.environ.get("JPY_SESSION_NAME") or os.path.basename(self._connection_file or "")
        about = {"kind": "kernel", "label": label, "connection_file": self._connection_file}
        return {k: v and v.encode(errors="replace").decode() for k, v in about.items()}

    def begin_cell(self) -> None:
        """ipykernel sends output to the cell that its context variables name, so keep those."""
        context = contextvars.copy_context()
        attachment.begin_cell(cell := next(self._numbers))
        attachment.cells[cell] = {
            var: value for var, value in context.items() if "parent" in var.name
        }
        attachment.cells.pop(cell - _REMEMBERED_CELLS, None)
        self._cut_short.clear()

    def show(self, actor: str, cell: int, stream: str, text: str) -> None:
        contextvars.Context().run(self._show, actor, cell, stream, text)

    def _show(self, actor: str, cell: int, stream: str, text: str) -> None:
        attachment.enter_cell(cell if cell in attachment.cells else attachment.cell)
        if stream == "display":
            message = json.loads(text)
            if "clear" in message:
                self._shell.display_pub.clear_output(message["clear"])
            else:
                self._shell.display_pub.publish(**message)
            return
        now = time.monotonic()
        self._allowance += (now - self._refilled) * CHARACTERS_PER_SECOND
        self._allowance, self._refilled = min(self._allowance, BURST_CHARACTERS), now
        shown = text
        if actor and len(text) > self._allowance:
            shown = text[: text.rfind("\n", 0, max(int(self._allowance), 0)) + 1]
        self._allowance -= len(shown.encode(errors="replace")) + shown.count("\n")
        getattr(sys, stream).write(shown.encode(errors="replace").decode())
        if shown is not text and (actor, cell) not in self._cut_short:
            self._cut_short.add((actor, cell))
            advice = f"Some is left out here: see %pulsing logs {actor}"
            print(f"{actor} prints faster than a notebook can show. {advice}", file=sys.stderr)
