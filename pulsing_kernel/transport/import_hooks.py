"""Adjusting a module that is slow to import, and that many processes never need."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


def after_import(name: str, adjust: Callable[[Any], object]) -> None:
    """Call `adjust(module)` once the module has been imported, which may be now."""
    if name in sys.modules:
        adjust(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, adjust))


class _Finder:
    def __init__(self, name: str, adjust: Callable[[Any], object]) -> None:
        self._name = name
        self._adjust = adjust

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: Any) -> None:
                execute(module)
                self._adjust(module)

            spec.loader.exec_module = execute_and_adjust  # type: ignore[method-assign]
        return spec
