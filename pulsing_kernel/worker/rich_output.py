"""Makes `display()` in an actor show in the calling cell, without importing IPython for it."""

import builtins
import os
import sys
from typing import Any

from pulsing_kernel.transport.import_hooks import after_import
from pulsing_kernel.worker import output

_IPYTHON_MODULE = "IPython.core.display_functions"


def install() -> None:
    builtins.display = display  # type: ignore[attr-defined]
    after_import("IPython.core.interactiveshell", _patch)
    if any(name in os.environ.get("MPLBACKEND", "") for name in ("inline", "ipympl")):
        os.environ["MPLBACKEND"] = "module://pulsing_kernel.worker.figures"


def display(*objects: object, **options: Any) -> Any:
    from IPython import display as ipython

    return ipython.display(*objects, **options)  # type: ignore[no-untyped-call]


def publish(data: dict[str, Any], metadata: Any = None, **options: Any) -> None:
    import base64
    import json

    def as_text(value: object) -> str:
        return base64.b64encode(value).decode() if isinstance(value, bytes) else repr(value)

    sys.stdout.flush()
    message = {"data": data, "metadata": metadata or {}, **options}
    output.emit("display", json.dumps(message, default=as_text))


class _Shell:
    """The little of a shell that IPython's display functions use."""

    def __init__(self) -> None:
        from IPython.core.formatters import DisplayFormatter

        self.display_formatter = DisplayFormatter()
        figures = self.display_formatter.formatters["image/png"]
        figures.for_type_by_name("matplotlib.figure", "Figure", _figure_png)
        self.display_pub = self
        self.publish = publish

    def clear_output(self, wait: bool = False) -> None:
        publish({}, clear=wait)


def _figure_png(figure: Any) -> bytes:
    from pulsing_kernel.worker.figures import png

    return png(figure)


def _patch(module: Any) -> None:
    """Have IPython's shell class answer the display functions with ours."""
    from functools import cache

    shell_class, shell = module.InteractiveShell, cache(_Shell)

    def for_display(real: Any, stand_in: Any) -> Any:
        # Only for those callers: `get_ipython()` must go on saying that there is no shell here.
        def method(cls: type, *args: Any, **kwargs: Any) -> Any:
            if sys._getframe(1).f_globals.get("__name__") == _IPYTHON_MODULE:
                return stand_in()
            return real.__func__(cls, *args, **kwargs)

        return classmethod(method)

    shell_class.initialized = for_display(shell_class.initialized, lambda: True)
    shell_class.instance = for_display(shell_class.instance, shell)
