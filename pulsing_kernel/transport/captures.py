"""What a class or function takes along when it is pickled, and which part cannot be."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from pulsing_kernel.protocol.errors import Unsendable
from pulsing_kernel.transport.functions import variables
from pulsing_kernel.transport.pickling import Pickler
from pulsing_kernel.transport.sources import is_library


def functions_of(member: object) -> list[FunctionType]:
    """The functions behind a class attribute, such as a property or a class method."""
    if isinstance(member, property):
        found = [member.fget, member.fset, member.fdel]
    elif isinstance(member, staticmethod | classmethod | MethodType):
        found = [member.__func__]
    elif isinstance(member, cached_property | partial):
        found = [member.func]
    else:
        found = [member]  # type: ignore[list-item]
    return [function for function in found if isinstance(function, FunctionType)]


def parts(value: Any) -> Iterator[tuple[str, Any]]:
    """What pickling `value` goes on to, each with the text that extends a path to it.

    A variable starts a new path, which is marked by having no leading punctuation.
    """
    if isinstance(value, ModuleType):
        return
    if isinstance(value, type):
        if not is_library(value.__module__):
            yield from ((base.__name__, base) for base in value.__bases__)
            for name, member in vars(value).items():
                if not name.startswith(("_abc_", "__dict__", "__weakref__")):
                    yield from ((f".{name}", part) for part in functions_of(member) or [member])
    elif isinstance(value, FunctionType):
        if not is_library(value.__globals__.get("__name__")) or value.__closure__:
            yield from variables(value).items()
            yield ".__defaults__", value.__defaults__
    elif isinstance(value, Mapping):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    else:
        if isinstance(value, MethodType):
            yield ".__self__", value.__self__
        yield from ((f".{name}", item) for name, item in getattr(value, "__dict__", {}).items())
        for name in getattr(type(value), "__slots__", ()):
            yield f".{name}", getattr(value, name, None)
        yield type(value).__name__, type(value)


def captured(cls: type) -> dict[str, Any]:
    """The variables that a class's code mentions, directly or through the user's helpers."""
    found: dict[str, Any] = {}
    seen: set[int] = set()
    todo: list[Any] = [cls]
    while todo:
        if id(owner := todo.pop()) in seen:
            continue
        seen.add(id(owner))
        for label, part in parts(owner):
            if hasattr(type(part), "wraps_class"):
                part = part.__wrapped__
            if isinstance(part, type | FunctionType):
                todo.append(part)
            if label.isidentifier():
                found.setdefault(label, part)
    return found


def pickled_size(value: object) -> int:
    """Bytes that sending `value` would copy."""
    pickler = Pickler()
    size = len(pickler.dumps(value))
    return size + sum(getattr(memory, "nbytes", 0) for memory in pickler.deferred)


def unsendable(what: str, roots: Mapping[str, Any], error: Exception) -> Exception:
    """The error to raise when pickling failed: it leads from one of `roots` to the culprit."""
    if isinstance(error, MemoryError | OSError | Unsendable):
        return error
    if isinstance(error, RecursionError):
        return Unsendable(f"cannot send {what}: it is nested deeper than Python's recursion limit")
    seen: set[int] = set()
    path, culprit = "", None
    candidates: Iterator[tuple[str, Any]] = iter(roots.items())
    while found := next((c for c in candidates if _fails(c[1], seen)), None):
        label, culprit = found
        path = path + label if label.startswith((".", "[")) else label
        candidates = parts(culprit)
    where = f"{path} is a {type(culprit).__qualname__}, which" if path else "it"
    return Unsendable(
        f"cannot send {what}: {where} cannot be pickled ({error}). "
        'Create it inside the actor, or use placement="kernel".'
    )


def _fails(value: object, seen: set[int]) -> bool:
    """Whether `value` cannot be pickled, leaving out the objects on the way to it."""
    if id(value) in seen:
        return False

    class Probe(Pickler):
        def persistent_id(self, obj: object) -> int | None:
            return 0 if id(obj) in seen else None

    try:
        Probe().dumps(value)
    except Exception:
        seen.add(id(value))
        return True
    return False
