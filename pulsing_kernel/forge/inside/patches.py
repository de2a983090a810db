"""Patches in the two forms that models write. Counts in hunk headers are not relied on."""

import codecs
import os
import re
from dataclasses import dataclass, field

from pulsing_kernel.forge.inside.text import Text, lines_of
from pulsing_kernel.forge.result import ToolError

_SECTION = re.compile(r"\*\*\* (Add File|Update File|Delete File|Move to): *(.+?) *")
_RANGES = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,\d+)? @@")
_BEYOND_TEXT = re.compile(r"(rename|copy) from |new mode |new file mode (?!100644)|GIT bin|Binary ")
_BOM = "\ufeff"


@dataclass
class Hunk:
    lines: list[tuple[str, str]] = field(default_factory=list)  # a sign, and the text
    anchors: list[str] = field(default_factory=list)  # lines that come before it
    start: int | None = None  # the index at which its header puts it
    at_end: bool = False
    final_newline: bool | None = None  # None: as the file has it


@dataclass
class Part:
    source: str | None  # None for a new file
    target: str | None  # None for one to delete
    hunks: list[Hunk] = field(default_factory=list)


def parse(patch: str) -> list[Part]:
    lines = patch.removeprefix(_BOM).replace("\r\n", "\n").strip("\n").split("\n")
    parts = _sections(lines) if any(map(_SECTION.fullmatch, lines)) else _unified(lines)
    if not parts:
        raise ToolError(
            "The patch names no file. Write `*** Update File: path`, or a unified diff."
        )
    for part in parts:
        if part.source and part.source == part.target and not any(h.lines for h in part.hunks):
            raise ToolError(f"The patch has no hunk for {part.source}.")
    return parts


def _sections(lines: list[str]) -> list[Part]:
    parts: list[Part] = []
    for number, line in enumerate(lines, 1):
        if line.rstrip() == "*** End Patch":
            break
        if section := _SECTION.fullmatch(line):
            verb, path = section.groups()
            if verb == "Move to" and parts:
                parts[-1].target = path
            else:
                source = None if verb == "Add File" else path
                parts.append(Part(source, None if verb == "Delete File" else path, [Hunk()]))
        elif not parts:
            continue
        elif line.startswith("@@"):
            if (hunks := parts[-1].hunks)[-1].lines:
                hunks.append(Hunk())
            if not _RANGES.match(line) and (anchor := line.strip("@ ")):
                hunks[-1].anchors.append(anchor)
        elif line.rstrip() == "*** End of File":
            parts[-1].hunks[-1].at_end = True
        else:
            _add_line(parts[-1].hunks[-1], line, number)
    return parts


def _unified(lines: list[str]) -> list[Part]:
    parts: list[Part] = []
    hunk: Hunk | None = None
    for index, line in enumerate(lines):
        following = [*lines[index + 1 : index + 3], "", ""]
        if line.startswith("--- ") and following[0][:4] == "+++ " and following[1][:2] == "@@":
            source, target = _path(line, "a/"), _path(following[0], "b/")
            parts.append(Part(source and (target or source), target))
            hunk = None
        elif _BEYOND_TEXT.match(line):
            raise ToolError(
                f"Line {index + 1} of the patch is not a change of text: use Bash for it."
            )
        elif line.startswith("diff "):
            hunk = None
            if not any(later.startswith("--- ") for later in lines[index + 1 : index + 4]):
                raise ToolError(f"Line {index + 1} of the patch has no change of text: use Bash.")
        elif line.startswith("@@") and parts:
            parts[-1].hunks.append(hunk := Hunk())
            if ranges := _RANGES.match(line):
                hunk.start = max(int(ranges[1]) - (ranges[2] != "0"), 0)
        elif hunk is not None:
            _add_line(hunk, line, index + 1)
    return parts


def _path(header: str, prefix: str) -> str | None:
    path = header[4:].partition("\t")[0]
    if path.startswith('"'):  # git writes accents as octal escapes
        path = os.fsdecode(codecs.escape_decode(path.strip('"').encode())[0])
    return None if path == os.devnull else path.removeprefix(prefix)


def _add_line(hunk: Hunk, line: str, number: int) -> None:
    if line.startswith("\\") and hunk.lines:  # the line before has no newline
        hunk.at_end, hunk.final_newline = True, hunk.lines[-1][0] == "-"
    elif line[:1] in " +-":
        hunk.lines.append((line[:1], line[1:]))
    else:
        raise ToolError(f"Line {number} of the patch must begin with a space, + or -: {line!r:.80}")


def apply(part: Part, text: Text) -> str:
    """Lines that the patch does not add keep their own ends and spacing."""
    lines, newline = lines_of(text.content), text.newline
    final_newline = not lines or lines[-1].endswith("\n")
    if not final_newline:
        lines[-1] += newline
    result: list[str] = []
    done, finder = 0, _Finder(lines, part.source or part.target or "")
    for hunk in part.hunks:
        while hunk.lines and not hunk.lines[-1][0]:  # blank lines between hunks
            hunk.lines.pop()
        if not hunk.lines:
            continue
        at = finder.locate(hunk, done)
        result += lines[done:at]
        ending = newline if at >= len(lines) else "\r\n" if lines[at][-2:] == "\r\n" else "\n"
        for sign, content in hunk.lines:
            if sign == "+":
                result.append((content.removeprefix(_BOM) if text.mark else content) + ending)
            else:
                result += lines[at : at + (sign != "-")]
                at += 1
        done = at
        if hunk.final_newline is not None:
            final_newline = hunk.final_newline
    content = "".join(result + lines[done:])
    return content if final_newline else content.removesuffix("\n").removesuffix("\r")


class _Finder:
    """Spaces at the end of a line do not count, since models drop them."""

    def __init__(self, lines: list[str], name: str) -> None:
        self._name = name
        self._lines = [line.rstrip() for line in lines]
        self._places: dict[str, list[int]] = {}
        for index, line in enumerate(self._lines):
            self._places.setdefault(line, []).append(index)

    def locate(self, hunk: Hunk, done: int) -> int:
        lines, after = self._lines, done
        for anchor in hunk.anchors:
            done = next((i for i in range(after, len(lines)) if anchor in lines[i]), -1)
            if (after := done + 1) == 0:
                raise self._refusal(f"the line {anchor!r:.200} is not there")
        old = [line.removeprefix(_BOM).rstrip() for sign, line in hunk.lines if sign != "+"]
        if not old:
            at = after if hunk.anchors else len(lines) if hunk.start is None else hunk.start
            if not done <= at <= len(lines):
                raise self._refusal(f"it has no line {at}")
            return at
        start = len(lines) - len(old) if hunk.at_end else hunk.start
        if start is not None and start >= done and lines[start : start + len(old)] == old:
            return start
        key = min(range(len(old)), key=lambda i: len(self._places.get(old[i], ())))
        starts = (place - key for place in self._places.get(old[key], ()))
        found = (at for at in starts if at >= done and lines[at : at + len(old)] == old)
        if (first := next(found, None)) is None or hunk.at_end:
            raise self._refusal("these lines are not there:\n" + "\n".join(old[:20]))
        if not hunk.anchors and (second := next(found, None)) is not None:
            raise self._refusal(f"a hunk fits at lines {first + 1} and {second + 1}: add context")
        return first

    def _refusal(self, reason: str) -> ToolError:
        return ToolError(f"Nothing was changed. The patch does not apply to {self._name}: {reason}")
