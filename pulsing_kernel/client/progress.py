"""A progress bar that shows only once the work has turned out to be long."""

import sys
import time
from typing import Any

_QUIET_SECONDS = 0.5


class Progress:
    """`wanted` is True for always, False for never, and None for a notebook or a terminal."""

    def __init__(self, label: str, total: int | None, wanted: bool | None) -> None:
        self._options: dict[str, Any] = {"desc": label, "total": total}
        self._options["disable"] = None if wanted is None else False
        self._due = {True: 0, None: time.monotonic() + _QUIET_SECONDS, False: float("inf")}[wanted]
        self._bar: Any = None
        self._output: Any = None

    def advance(self, done: int, status: str | None = None) -> None:
        if self._bar is not None:
            self._bar.postfix = status
            self._bar.update(done - self._bar.n)
        elif time.monotonic() >= self._due:
            self._open(initial=done, postfix=status, **self._options)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        if self._output is not None:  # or a saved notebook would keep the bar's first text
            self._output.update(self._bar.container)

    def _open(self, **options: Any) -> None:
        from tqdm.auto import tqdm

        if not issubclass(tqdm, getattr(sys.modules.get("tqdm.notebook"), "tqdm_notebook", ())):
            self._bar = tqdm(**options)
            return
        from IPython.display import display

        self._bar = tqdm(display=False, **options)
        self._bar.displayed = True
        self._output = display(self._bar.container, display_id=True)  # type: ignore[no-untyped-call]
