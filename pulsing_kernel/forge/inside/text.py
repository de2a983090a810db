"""Text files, read and written so that all but the edit stays as it was."""

import codecs
import difflib
import operator
import os
import re
import stat
from contextlib import ExitStack, suppress
from itertools import takewhile
from typing import NamedTuple

from pulsing_kernel.forge.result import ToolError, shorten
from pulsing_kernel.protocol.errors import nearest
from pulsing_kernel.sandbox.spec import amount
from pulsing_kernel.transport import interrupts

LARGEST_FILE = 10_000_000
_MARKED = ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")
_MOST_COMPARED = 1000  # lines; difflib takes cubic time on repetitive ones
_LINES = re.compile(r"[^\n]*\n|[^\n]+")


class Text(NamedTuple):
    content: str
    encoding: str = "utf-8"
    mark: bytes = b""  # the BOM
    mode: int | None = None

    @classmethod
    def load(cls, path: str, name: str) -> Text:
        data, mode = read_bytes(path, name, LARGEST_FILE)
        marks = ((encoding, "\ufeff".encode(encoding)) for encoding in _MARKED)
        encoding, mark = next((m for m in marks if data.startswith(m[1])), ("utf-8", b""))
        try:
            content = codecs.decode(data[len(mark) :], encoding)
        except UnicodeDecodeError:  # Latin-1 gives every byte back, whatever it stood for
            content, encoding, mark = data.decode("latin-1"), "latin-1", b""
        if "\0" in content:
            raise ToolError(f"{name} is a binary file. Use view_image, Bash or python for it.")
        return cls(content, encoding, mark, mode)

    @property
    def newline(self) -> str:
        return "\r\n" if 2 * self.content.count("\r\n") > self.content.count("\n") else "\n"

    def encode(self, name: str) -> bytes:
        try:
            data = self.mark + self.content.encode(self.encoding)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            raise ToolError(f"{name} is not UTF-8, and cannot hold {character!r}.") from None
        if len(data) > LARGEST_FILE:
            raise ToolError(f"{name} would be over the limit of {amount(LARGEST_FILE)}.")
        return data


class Change(NamedTuple):
    """`old` is None for a new file, and `new` for one that is deleted."""

    path: str
    name: str
    old: Text | None
    new: Text | None

    def diff(self) -> str:
        old, new = (lines_of(text.content) if text else [] for text in (self.old, self.new))
        same = _in_common(old, new)
        tail = _in_common(old[same:][::-1], new[same:][::-1])
        skip, tail = max(same - 3, 0), max(tail - 3, 0)
        old, new = old[skip : len(old) - tail], new[skip : len(new) - tail]
        if min(len(old), len(new)) > _MOST_COMPARED:
            body = [f"@@ -1,{len(old)} +1,{len(new)} @@\n", *(f"-{line}" for line in old)]
            body += (f"+{line}" for line in new)
        else:
            body = list(difflib.unified_diff(old, new))[2:]
        for index, line in enumerate(body):
            if line.startswith("@@"):
                body[index] = re.sub(r"(?<=[-+])\d+", lambda n: str(int(n[0]) + skip), line)
            elif not line.endswith("\n"):
                body[index] += "\n\\ No newline at end of file\n"
        before = f"a/{self.name}" if self.old else os.devnull
        after = f"b/{self.name}" if self.new else os.devnull
        return shorten(f"--- {before}\n+++ {after}\n{''.join(body)}")


def _in_common(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, old, new, strict=False)))


def lines_of(content: str) -> list[str]:
    """With their ends. Unlike `splitlines`, it numbers them as grep and editors do."""
    return _LINES.findall(content)


def read_bytes(path: str, name: str, largest: int) -> tuple[bytes, int]:
    """A file's content and mode."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        folder, base = os.path.split(path)
        guess = nearest(base, os.listdir(folder)[:2000]) if os.path.isdir(folder) else ""
        raise ToolError(f"{name} does not exist.{guess}") from None
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder: list it with Glob" if stat.S_ISDIR(status.st_mode) else "not a plain file"
        raise ToolError(f"{name} is {kind}.")
    if status.st_size > largest:
        size = f"{amount(status.st_size)}, over the limit of {amount(largest)}"
        raise ToolError(f"{name} is too large: {size}. Use Grep, Bash or python on a part of it.")
    with open(path, "rb") as file:
        return file.read(), stat.S_IMODE(status.st_mode)


@interrupts.protected
def commit(changes: list[Change], granted: list[str]) -> None:
    """Write every new file beside its place, and only then move them all in."""
    staged = []
    with ExitStack() as undo:
        for path, name, old, new in changes:
            if old and not os.access(path if new else os.path.dirname(path), os.W_OK):
                raise ToolError(f"{name} is read-only. Change its mode with Bash first.")
            data = new.encode(name) if new else b""
            alone = path in granted  # granted without its folder, so there is no room beside it
            staged.append((data, _stage(path, data, new.mode, undo) if new and not alone else None))
        for change, (data, temporary) in zip(changes, staged, strict=True):
            if temporary is not None:
                os.replace(temporary, change.path)
            elif change.new is None:
                os.unlink(change.path)
            else:
                with open(change.path, "wb") as file:
                    file.write(data)
        undo.pop_all()


def _stage(path: str, data: bytes, mode: int | None, undo: ExitStack) -> str:
    _make_folder(os.path.dirname(path), undo)
    with suppress(FileNotFoundError):  # a name that is too long must fail now, not at the move
        os.stat(path)
    temporary = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.tmp")
    with open(temporary, "xb") as file:
        undo.callback(os.unlink, temporary)
        if mode is not None and mode != stat.S_IMODE(os.fstat(file.fileno()).st_mode):
            os.fchmod(file.fileno(), mode)
        file.write(data)
    return temporary


def _make_folder(folder: str, undo: ExitStack) -> None:
    if not os.path.isdir(folder):
        _make_folder(os.path.dirname(folder), undo)
        os.mkdir(folder)
        undo.callback(os.rmdir, folder)
