"""The tools that read and change files. One that changes them only plans the changes."""

import os
import re
from typing import Annotated

from msgspec import Meta

from pulsing_kernel.forge.inside import patches
from pulsing_kernel.forge.inside.text import Change, Text, lines_of, read_bytes
from pulsing_kernel.forge.inside.workspace import Workspace
from pulsing_kernel.forge.result import MOST_CHARACTERS, Image, ToolError, ToolResult

LONGEST_LINE = 2000
_LARGEST_IMAGE = 5_000_000
_IMAGES = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S
)
_LINE_END = re.compile(r"\r\n|(?<!\r)\n")


class Files:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def Read(
        self,
        file_path: str,
        offset: Annotated[int, Meta(ge=0)] = 1,
        limit: Annotated[int, Meta(ge=1)] = 2000,
    ) -> ToolResult:
        """Read a text file. Each line comes after its number and a tab, which are not part of it.

        Args:
            file_path: Absolute, or relative to the root folder.
            offset: The number of the first line to read, counting from 1.
            limit: How many lines to read.
        """
        text = Text.load(self._workspace.resolve(file_path), file_path)
        lines, first = lines_of(text.content), max(offset, 1)
        if first > max(len(lines), 1):
            raise ToolError(f"{file_path} has {len(lines):,} lines, so offset {offset} is too far.")
        shown, room = [], MOST_CHARACTERS - 200
        for number, line in enumerate(lines[first - 1 : first - 1 + limit], first):
            row = f"{number:>6}\t{clip(line.removesuffix(chr(10)).removesuffix(chr(13)))}"
            if (room := room - len(row) - 1) < 0:
                break
            shown.append(row)
        last = first - 1 + len(shown)
        if last < len(lines):
            shown.append(f"[{len(lines) - last:,} more lines: continue with offset {last + 1}]")
        if text.encoding == "latin-1":
            shown.append("[This file is not UTF-8. It is shown as Latin-1.]")
        about = {"first_line": first, "last_line": last, "lines": len(lines)}
        return ToolResult("\n".join(shown) or f"[{file_path} is empty]", structured=about)

    def Write(self, file_path: str, content: str) -> list[Change]:
        """Create a text file, with any missing folders, or replace all of one.

        Args:
            file_path: Absolute, or relative to the root folder.
            content: The whole text of the file.
        """
        path = self._workspace.resolve(file_path, write=True)
        if file_path.endswith("/"):
            raise ToolError(f"{file_path} names a folder. Give the name of a file.")
        old = Text.load(path, file_path) if os.path.exists(path) else None
        if old is None:
            return [Change(path, self._workspace.name(path), None, Text(content))]
        if old.newline == "\r\n":
            content = _LINE_END.sub("\r\n", content)
        new = old._replace(content=content.removeprefix("\ufeff") if old.mark else content)
        return [Change(path, self._workspace.name(path), old, new)]

    def Edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> list[Change]:
        """Replace a piece of a text file.

        Args:
            file_path: Absolute, or relative to the root folder.
            old_string: The exact text, with its indentation. It must occur once.
            new_string: What takes its place.
            replace_all: Replace every occurrence, however many there are.
        """
        path = self._workspace.resolve(file_path, write=True)
        old = Text.load(path, file_path)
        if not old_string or old_string == new_string:
            raise ToolError("old_string must not be empty, or the same as new_string.")
        pattern = re.compile(f"(?:{_LINE_END.pattern})".join(map(re.escape, _split(old_string))))
        if (match := pattern.search(old.content)) is None:
            raise ToolError(f"old_string is not in {file_path}.{_near_miss(old, old_string)}")
        if not replace_all and (again := pattern.search(old.content, match.start() + 1)):
            first, second = (old.content.count("\n", 0, m.start()) + 1 for m in (match, again))
            raise ToolError(
                f"old_string occurs more than once in {file_path}, first at lines {first} and "
                f"{second}. Add the lines around it to make it unique, or set replace_all."
            )
        lines, usual = _split(new_string), old.newline

        def replacement(found: re.Match[str]) -> str:
            end = _LINE_END.search(old.content, found.start(), found.end() + LONGEST_LINE)
            return (end[0] if end else usual).join(lines)

        new = old._replace(content=pattern.sub(replacement, old.content))
        return [Change(path, self._workspace.name(path), old, new)]

    def apply_patch(self, patch: str) -> list[Change]:
        """Add, change, move or delete text files: all of them, or none if a hunk does not apply.

        The patch is a unified diff, or has this form:
        *** Begin Patch
        *** Update File: src/app.py
        @@ def main():
         a line of context
        -a line to remove
        +a line to add
        *** Add File: notes.txt
        +its first line
        *** Delete File: old.txt
        *** End Patch

        Args:
            patch: The text of the patch, with paths relative to the root folder.
        """
        planned: dict[str, Change] = {}

        def current(name: str) -> Change:
            path = self._workspace.resolve(name, write=True)
            if path not in planned:
                text = Text.load(path, name) if os.path.exists(path) else None
                planned[path] = Change(path, self._workspace.name(path), text, text)
            return planned[path]

        for part in patches.parse(patch):
            text: Text | None = Text("")
            if part.source is not None:
                source = current(part.source)
                if (text := source.new) is None:
                    raise ToolError(f"{part.source} does not exist, so it cannot be patched.")
                is_link = os.path.islink(os.path.join(self._workspace.root, part.source))
                if is_link and part.target != part.source:
                    raise ToolError(f"{part.source} is a link. Move or delete it with Bash.")
                planned[source.path] = source._replace(new=None)
            assert text is not None
            text = text._replace(content=patches.apply(part, text))
            if part.target is not None:
                if (target := current(part.target)).new is not None:
                    raise ToolError(f"{part.target} exists already. Update it, or delete it first.")
                planned[target.path] = target._replace(new=text)
        for path, change in planned.items():
            if change.new and any(other.startswith(f"{path}/") for other in planned):
                raise ToolError(f"The patch makes {change.name} both a file and a folder.")
        return [change for change in planned.values() if change.old != change.new]

    def view_image(self, path: str) -> ToolResult:
        """Look at a PNG, JPEG, GIF or WebP file.

        Args:
            path: Absolute, or relative to the root folder.
        """
        data, _ = read_bytes(self._workspace.resolve(path), path, _LARGEST_IMAGE)
        if (kind := _IMAGES.match(data)) is None:
            raise ToolError(f"{path} is not a PNG, JPEG, GIF or WebP image.")
        image = Image(f"image/{kind.lastgroup}", data)  # type: ignore[arg-type]
        return ToolResult(f"{path}: {image.mime_type}, {len(data):,} bytes", images=[image])


def clip(line: str) -> str:
    if len(line) <= LONGEST_LINE:
        return line
    return f"{line[:LONGEST_LINE]} [... {len(line) - LONGEST_LINE:,} more characters]"


def _split(text: str) -> list[str]:
    return _LINE_END.split(text)


def _near_miss(text: Text, wanted: str) -> str:
    first = wanted.strip().partition("\n")[0].strip()
    if first and (at := text.content.find(first)) >= 0:
        number = text.content.count("\n", 0, at) + 1
        return f" Its first line is at line {number}: Read that part, and copy the spacing exactly."
    return " Read the file, and copy the text exactly, without the line numbers."
