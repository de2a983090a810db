"""Tracebacks as data, and back.

tblib's stand-in frames claim that each function starts on the failing line, so IPython shows the
wrong lines around it. These keep the function's first line and the columns of the expression.
"""

import ast
import itertools
from collections.abc import Iterator
from types import FunctionType, TracebackType
from typing import Any, NamedTuple

from pulsing_kernel.transport.sources import cell_source, remember_source


class _Frame(NamedTuple):
    filename: str
    function: str
    qualified: str
    module: str | None
    first_line: int
    position: dict[str, int]
    source: list[str] | None


def reduce(frames: TracebackType) -> tuple[Any, ...]:
    return rebuild, (list(_described(frames)),)


def _described(step: TracebackType | None) -> Iterator[_Frame]:
    while step is not None:
        frame, code = step.tb_frame, step.tb_frame.f_code
        line = step.tb_lineno or code.co_firstlineno
        positions = itertools.islice(code.co_positions(), max(step.tb_lasti, 0) // 2, None)
        start, last, left, right = next(positions)
        if start != line or last is None or left is None or right is None:
            last, left, right = line, 0, 0
        position = {"lineno": line, "end_lineno": last, "col_offset": left, "end_col_offset": right}
        names = code.co_filename, code.co_name, code.co_qualname, frame.f_globals.get("__name__")
        yield _Frame(*names, code.co_firstlineno, position, cell_source(code.co_filename))
        step = step.tb_next


def rebuild(frames: list[_Frame]) -> TracebackType | None:
    rebuilt = None
    for frame in reversed(frames):
        if frame.source:
            remember_source(frame.filename, frame.source)
        try:
            _stand_in(frame)()
        except LookupError as raised:
            step = raised.__traceback__ and raised.__traceback__.tb_next
            assert step is not None
            rebuilt = TracebackType(rebuilt, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return rebuilt


def _stand_in(frame: _Frame) -> FunctionType:
    """A function that begins where the real one did, and raises where it did."""
    tree = ast.parse("def stand_in(): raise LookupError")
    definition = tree.body[0]
    for node in ast.walk(definition):
        vars(node).update(frame.position)
    definition.lineno = definition.end_lineno = frame.first_line
    definition.col_offset = definition.end_col_offset = 0
    code = compile(tree, frame.filename, "exec").co_consts[0]
    code = code.replace(co_name=frame.function, co_qualname=frame.qualified)
    return FunctionType(code, {"__name__": frame.module, "__builtins__": __builtins__})
