"""The python tool."""

import ast
import importlib
import inspect
import io
import sys
import traceback
import types
from typing import Any, Literal

from pulsing_kernel.forge.result import Image, ToolResult, shorten, valid
from pulsing_kernel.transport.sources import remember_source
from pulsing_kernel.worker_protocol import sdk

_MOST_FIGURES = 8
_MOST_IMAGE_BYTES = 10_000_000
_LARGEST_VALUE = 256_000_000  # an array that is larger comes back as its repr only
_FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


class Interpreter:
    def __init__(self) -> None:
        self._cells: list[str] = []
        self._main = types.ModuleType("__main__")

    def python(
        self,
        code: str = "",
        variables: dict[str, Any] | None = None,
        action: Literal["run", "cells", "reset"] = "run",
    ) -> ToolResult:
        """Run Python in an interpreter that keeps its variables from call to call.

        The result has what the code printed, the value of its last line, and matplotlib figures.

        Args:
            code: The code of one cell.
            variables: Values to give these names before it runs.
            action: `cells` lists the code that has run, and `reset` starts a new interpreter.
        """
        if action == "reset":  # the host ends this process
            return ToolResult("The interpreter was reset.")
        if action == "cells":
            listed = "\n\n".join(f"# Cell {n}\n{cell}" for n, cell in enumerate(self._cells, 1))
            return ToolResult(listed or "No cell has run.", structured={"cells": self._cells})
        if not self._cells:
            sys.modules["__main__"] = self._main
            sys.path.insert(0, "")
        self._cells.append(code)
        vars(self._main).update(variables or {})
        about: dict[str, Any] = {"cell": len(self._cells)}
        try:
            value = self._run(code, f"<cell {len(self._cells)}>")
            text = "" if value is None else repr(value)
        except BaseException as error:
            return ToolResult(report(error), True, about, _figures())
        if _is_data(value):
            about["value"] = value
        return ToolResult(valid(shorten(text)), False, about, _figures())

    def _run(self, code: str, filename: str) -> Any:
        importlib.invalidate_caches()  # other tools write modules
        remember_source(filename, code.splitlines(keepends=True))
        tree = compile(code, filename, "exec", _FLAGS | ast.PyCF_ONLY_AST)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        steps = [compile(tree, filename, "exec", _FLAGS)]
        if last is not None:
            steps.append(compile(ast.Expression(last.value), filename, "eval", _FLAGS))
        for step in steps:
            value = eval(step, vars(self._main))
            if step.co_flags & inspect.CO_COROUTINE:
                value = sdk.complete(value)
        return value


def report(error: BaseException) -> str:
    """The traceback, from the first frame that is not Forge's or the event loop's."""
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__name__", "").startswith(_OURS):
        trace = trace.tb_next
    return valid(shorten("".join(traceback.format_exception(None, error, trace)).rstrip()))


_OURS = ("pulsing_kernel.", "asyncio.")


def _is_data(value: Any) -> bool:
    if hasattr(type(value), "__array_interface__"):
        return bool(getattr(value, "nbytes", _LARGEST_VALUE) < _LARGEST_VALUE)
    return isinstance(value, int | float | str | list | tuple | dict)


def _figures() -> list[Image]:
    if (pyplot := sys.modules.get("matplotlib.pyplot")) is None:
        return []
    images, numbers, size = [], pyplot.get_fignums(), 0
    try:
        for number in numbers[:_MOST_FIGURES]:
            pyplot.figure(number).savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
            if (size := size + png.tell()) < _MOST_IMAGE_BYTES:
                images.append(Image("image/png", png.getvalue()))
    finally:
        pyplot.close("all")
    if len(images) < len(numbers):
        print(f"[Only {len(images)} of the {len(numbers)} figures fit in one result.]")
    return images
