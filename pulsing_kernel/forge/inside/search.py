"""The tools that find files and text."""

import os
import re
import subprocess
import tempfile
from contextlib import closing
from itertools import islice
from typing import IO, Any

from pulsing_kernel.forge.inside.files import LONGEST_LINE, clip
from pulsing_kernel.forge.inside.workspace import Workspace
from pulsing_kernel.forge.result import MOST_CHARACTERS, ToolError, ToolResult

_MOST_FOUND = 1000
_FILES_SORTED = 100_000


class Search:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def Glob(self, pattern: str, path: str = ".") -> ToolResult:
        """List the files and folders whose paths match a pattern. Folders end in a slash.

        Args:
            pattern: Such as `*`, `**/*.py` or `src/*.{js,ts}`. Hidden names need their dot.
            path: The folder to look in.
        """
        from wcmatch import glob

        workspace = self._workspace
        folder = workspace.folder(path)
        workspace.resolve(os.path.join(folder, pattern.partition("*")[0]))
        if os.path.isabs(pattern):  # wcmatch would list the folders above the root
            fixed = os.path.dirname(re.split(r"[*?[{]", pattern)[0])
            folder, pattern = workspace.folder(fixed), pattern.removeprefix(fixed).lstrip("/")
        flags = glob.GLOBSTAR | glob.BRACE | glob.MARK
        matches = sorted(islice(glob.iglob(pattern, flags=flags, root_dir=folder), _FILES_SORTED))
        paths = (os.path.join(folder, match) for match in matches)
        inside = (workspace.name(p) for p in paths if workspace.holds(os.path.realpath(p)))
        names = list(islice(inside, _MOST_FOUND + 1))
        return _listing(names, "files", names, len(names) > _MOST_FOUND)

    def Grep(
        self, pattern: str, path: str = ".", glob: str | None = None, ignore_case: bool = False
    ) -> ToolResult:
        """Find the lines that match a regular expression, as `path:number:line`.

        Args:
            pattern: A regular expression, as ripgrep takes it.
            path: The file or folder to search.
            glob: Search only files with such a name, as in `*.py`.
            ignore_case: Match capitals and small letters alike.
        """
        target = self._workspace.resolve(path)
        if not os.path.isdir(target) and not os.path.isfile(target):
            raise ToolError(f"{path} is neither a file nor a folder.")
        command = [*self._searcher(glob), *["-i"] * ignore_case, "-e", pattern, "--", target]
        with tempfile.TemporaryFile() as errors:
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as process:
                assert process.stdout is not None
                try:
                    with closing(self._matches(process.stdout)) as matches:
                        found = sorted(islice(matches, _MOST_FOUND + 1))
                    if len(found) <= _MOST_FOUND:
                        process.wait()
                finally:
                    process.kill()
            if not found and process.returncode == 2:
                errors.seek(0)
                raise ToolError(errors.read(2000).decode(errors="replace").strip())
        rows = [f"{name}:{number}:{text}" for name, number, text in found]
        data = [{"path": name, "line": number, "text": text} for name, number, text in found]
        return _listing(rows, "matches", data, len(found) > _MOST_FOUND)

    def _searcher(self, glob: str | None) -> list[str]:
        if ripgrep := self._workspace.ripgrep:
            options = "--no-config --no-messages --no-ignore-parent --no-require-git --crlf -0nH"
            columns = f"--max-columns={4 * LONGEST_LINE}", "--max-columns-preview"
            return [ripgrep, *options.split(), *columns, *([f"--glob={glob}"] if glob else [])]
        from bracex import expand

        names = [f"--include={name.rpartition('/')[2]}" for name in expand(glob)] if glob else []
        return ["grep", "-rIsPZnH", "--exclude-dir=.?*", *names]

    def _matches(self, output: IO[bytes]) -> Any:
        for row in output:
            name, _, rest = row.partition(b"\0")
            number, _, line = rest.partition(b":")
            if number.isdigit():  # not a remark about a binary file
                text = line.rstrip(b"\r\n").decode("utf-8-sig", "replace")
                yield self._workspace.name(os.fsdecode(name)), int(number), clip(text)


def _listing(rows: list[str], what: str, data: list[Any], more: bool) -> ToolResult:
    shown, room = [], MOST_CHARACTERS - 200
    for row in rows[:_MOST_FOUND]:
        if (room := room - len(row) - 1) < 0:
            break
        shown.append(row)
    more = more or len(shown) < len(rows)
    note = [f"[There are more {what} than these {len(shown):,}. Narrow the pattern or the path.]"]
    content = "\n".join(shown + note * more) or f"No {what} found."
    return ToolResult(content, structured={what: data[: len(shown)], "truncated": more})
