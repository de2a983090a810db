"""An extension's text, and the block of metadata at its top (PEP 723)."""

import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from pulsing_kernel.protocol.generations import Needs

Source = str | os.PathLike[str]


class Invalid(Exception):
    """What validation found wrong with a source."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line

    def explain(self, source: str) -> str:
        lines = source.split("\n")
        if not self.line or self.line > len(lines):
            return str(self)
        return f"line {self.line}: {self}\n    {lines[self.line - 1].strip()[:200]}"


@contextmanager
def at_line(line: int | None) -> Iterator[None]:
    """Blames the source for what goes wrong in reading it."""
    try:
        yield
    except SyntaxError as error:
        raise Invalid(f"{type(error).__name__}: {error.msg}", line or error.lineno) from None
    except RecursionError, MemoryError:
        raise Invalid("the code is nested too deeply", line) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(str(error), line) from None


class _Tools(msgspec.Struct):
    pulsing: Needs = msgspec.field(default_factory=Needs)


class Metadata(msgspec.Struct, rename="kebab"):
    dependencies: list[str] = []
    requires_python: str = ""
    tool: _Tools = msgspec.field(default_factory=_Tools)
    line: int | None = None  # where the block starts


def read(source: Source) -> str:
    """The text, whether it is given or in a file, without a BOM and with plain line ends."""
    if isinstance(source, os.PathLike):
        try:
            source = Path(source).read_text("utf-8")
        except UnicodeDecodeError as error:
            raise ValueError(f"{source} must be saved as UTF-8: {error}") from None
    if not isinstance(source, str):
        raise TypeError(f"source is text or a pathlib.Path, not a {type(source).__name__}")
    return re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))


def metadata(source: str, comment: str) -> Metadata:
    """Read the `/// script` block, whose lines start with `comment`."""
    if f"{comment} /// script" not in source:
        return Metadata()
    lines = [line.rstrip() for line in source.split("\n")]
    starts = [n for n, line in enumerate(lines, 1) if line == f"{comment} /// script"]
    if not starts:
        return Metadata()
    if len(starts) > 1:
        raise Invalid("there is a second script block", starts[1])
    content = []
    for line in lines[starts[0] :]:
        if line == f"{comment} ///":
            break
        if not line.startswith(comment):
            raise Invalid(f"the script block does not end with '{comment} ///'", starts[0])
        content.append(line[len(comment) + 1 :])
    try:
        fields: dict[str, Any] = tomllib.loads("\n".join(content))
        return msgspec.convert({**fields, "line": starts[0]}, Metadata)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise Invalid(f"the script block is invalid: {error}", starts[0]) from None
