"""Which paths the file tools take. The sandbox enforces it; this is for a clear error."""

import os
from typing import NamedTuple

from pulsing_kernel.forge.result import ToolError, valid
from pulsing_kernel.sandbox.grants import within


class Workspace(NamedTuple):
    root: str
    readable: list[str]
    writable: list[str]
    ripgrep: str | None

    def resolve(self, path: str, write: bool = False) -> str:
        """The real path of one that is absolute, or relative to the root."""
        if not path or "\0" in path:
            raise ToolError(f"{path!r} is not a path.")
        real = os.path.realpath(os.path.join(self.root, path))
        if not self.holds(real, write):
            leads = "leads through a link to a place" if self._looks_inside(path) else "is"
            state = "read-only" if self.holds(real) else f"outside the root folder, {self.root}"
            raise ToolError(f"{path} {leads} {state}. Use a path inside the root.")
        return real

    def folder(self, path: str) -> str:
        if not os.path.isdir(real := self.resolve(path)):
            raise ToolError(f"{path} is not a folder.")
        return real

    def holds(self, real: str, write: bool = False) -> bool:
        return any(within(real, top) for top in (self.writable if write else self.readable))

    def name(self, real: str) -> str:
        """As results give it."""
        return valid(real.removeprefix(f"{self.root}/"))

    def _looks_inside(self, path: str) -> bool:
        return within(os.path.normpath(os.path.join(self.root, path)), self.root)
