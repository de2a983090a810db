"""The record of a Forge's calls."""

import json
import reprlib
import time
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

_BRIEF, _WHOLE = 300, 200_000  # characters of an argument, ordinarily and while it is being asked
_MOST_ARGUMENTS = 20
LAST_OUTPUT = 4000


class Event(Struct):
    """One call. `state` is asking, running, ok, error, denied or cancelled."""

    id: str
    forge: str
    tool: str
    arguments: dict[str, Any]
    started_unix_ms: int
    state: str = "running"
    seconds: float | None = None
    output: str = ""
    diff: str | None = None
    rule: str | None = None  # that asked or forbade

    @property
    def summary(self) -> str:
        """Its first argument, on one line."""
        for name in ("command", "cmd", "file_path", "pattern", "code", *self.arguments):
            if name in self.arguments:
                return " ".join(str(self.arguments[name])[:_BRIEF].split())[:120]
        return ""

    def encode(self) -> bytes:
        most = _WHOLE if self.state == "asking" else _BRIEF
        fields = {name: getattr(self, name) for name in self.__struct_fields__}
        fields |= {"summary": self.summary, "arguments": abridge(self.arguments, most)}
        return json.dumps(fields, ensure_ascii=False).encode(errors="replace")

    def __repr__(self) -> str:
        return f"<Event {self.id} {self.tool} {self.summary!r}: {self.state}>"


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def abridge(arguments: Mapping[str, Any], most: int = _BRIEF) -> dict[str, Any]:
    """Small JSON values, so that the inbox holds no file and no array alive."""
    short = {}
    for name, value in arguments.items():
        if type(value) is not str and not (type(value) in (int, bool) and abs(value) < 1 << 53):
            value = reprlib.repr(value) if most == _BRIEF else repr(value)
        if type(value) is str and len(value) > most:
            value = f"{value[:most]} [... {len(value) - most:,} more characters]"
        short[name] = value
        if len(short) == _MOST_ARGUMENTS and most == _BRIEF:
            break
    return short
