"""Public names that are imported when first used, so that a process pays only for what it uses."""

import sys
from collections.abc import Callable
from importlib import import_module


def exports(
    package: str, homes: dict[str, str]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `homes` has the names that each module defines."""
    module = sys.modules[package]

    def find(name: str) -> object:
        for home, names in homes.items():
            if name in names.split():
                setattr(module, name, getattr(import_module(home, package), name))
                return getattr(module, name)
        if name in module.__all__:
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find, lambda: list(module.__all__)
