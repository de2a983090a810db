"""Sentinels, which must be the same object whenever and from wherever they arrive.

pickle looks one up by name, which another process's `__main__` does not have. Here each is known
by the variable or class attribute that holds it, so it is also the same after its cell is run
again, and for the next kernel.
"""

import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

Key = tuple[str, str, tuple[str, ...]]  # its module, its name, and the attributes that lead to it

_keys: dict[Any, Key] = {}
_sentinels: dict[Key, Any] = {}


def reduce(sentinel: Any) -> tuple[Any, ...]:
    if sentinel not in _keys:
        _keys[sentinel] = sentinel.__module__, sentinel.__name__, _path_to(sentinel)
        _sentinels[_keys[sentinel]] = sentinel
    return _load, (type(sentinel), _keys[sentinel], repr(sentinel))


def _path_to(sentinel: Any) -> tuple[str, ...]:
    scope = list(getattr(sys.modules.get(sentinel.__module__), "__dict__", {}).items())
    found = [(name,) for name, value in scope if value is sentinel]
    for name, value in scope:
        cls = value.__wrapped__ if hasattr(type(value), "wraps_class") else value
        if issubclass(type(cls), type):
            found += [(name, key) for key, member in vars(cls).items() if member is sentinel]  # type: ignore[misc]
    # The variable that it was named after is the likeliest to be there in the next kernel.
    found.sort(key=lambda path: not sentinel.__name__.endswith(path[-1]))
    return found[0] if found else (os.urandom(8).hex(),)


def _load(kind: type, key: Key, text: str) -> Any:
    module, name, path = key
    with suppress(ImportError, AttributeError, TypeError):
        found: Any = import_module(module)
        for attribute in path:
            found = getattr(found, attribute)
        if type(found) is kind and found.__name__ == name:  # type: ignore[attr-defined]
            return found
    if key not in _sentinels:
        made = kind(name, repr=text)
        made.__module__ = module
        _keys[_sentinels.setdefault(key, made)] = key
    return _sentinels[key]
