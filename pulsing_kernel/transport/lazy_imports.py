"""Python 3.15's `lazy import`. One that has not been used yet travels as its statement.

The module is then imported only in the process that uses it. Python shows the target of a lazy
import only in its `repr`.
"""

import gc
import sys
import types
from typing import Any

_TYPE = getattr(types, "LazyImportType", None)


def is_lazy(value: object) -> bool:
    return type(value) is _TYPE


def make(module: str, name: str | None = None) -> Any:
    """What `lazy import module` or `lazy from module import name` binds."""
    scope: dict[str, Any] = {"__name__": "__main__"}
    exec(f"lazy from {module} import {name}" if name else f"lazy import {module}", scope)
    return scope[name or module.partition(".")[0]]


def statement(lazy: object) -> tuple[str, str | None]:
    """The arguments for `make`."""
    target = repr(lazy).split("'")[1]
    if any(type(part) is str and part == target for part in gc.get_referents(lazy)):
        return target, None
    module, _, name = target.rpartition(".")
    return module, name


def bound_name(lazy: object) -> str:
    """The full name of what it will give, which for `import a.b` is `a`."""
    module, name = statement(lazy)
    return f"{module}.{name}" if name else module.partition(".")[0]


def pending() -> set[str]:
    """The full names that lazy imports have mentioned, and that are not imported yet."""
    return set(getattr(sys, "lazy_modules", ())).difference(sys.modules)


def peek(value: Any) -> Any:
    """What a lazy import gives, if that is loaded already. Otherwise, `value` itself."""
    if not is_lazy(value):
        return value
    module, name = statement(value)
    if name is None:
        return sys.modules.get(bound_name(value), value)
    return getattr(sys.modules.get(module), "__dict__", {}).get(name, value)


def resolved(value: Any) -> Any:
    """What a lazy import gives. One that fails stays lazy, so that it fails where it is used."""
    if not is_lazy(value):
        return value
    try:
        return value.resolve()
    except Exception:
        return value
