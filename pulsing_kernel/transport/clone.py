"""Copies of values within one process, under the same rules for arrays as between processes."""

import pickle
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, TypeAliasType

from pulsing_kernel.protocol.hints import is_sentinel
from pulsing_kernel.transport.pickling import Pickler, arrays

_CODE = type, FunctionType, ModuleType, TypeAliasType


class _Same:
    def __init__(self, value: object) -> None:
        self.value = value


def _same(value: object) -> object:
    return value


class Cloner(Pickler):
    """Leaves code, and objects whose class says `_never_cloned`, as they are."""

    def reducer_override(self, obj: Any) -> Any:
        if obj is _same:
            return NotImplemented
        if isinstance(obj, _CODE) or is_sentinel(obj) or hasattr(type(obj), "_never_cloned"):
            return _same, (self.defer(_Same(obj)),)
        return super().reducer_override(obj)

    def memories(self) -> list[Any]:
        """The spans and ordinary arrays in what was dumped."""
        return [memory for memory in self.deferred if type(memory) is not _Same]

    def load(self, data: bytes, place: Callable[[Any], Any]) -> Any:
        """Rebuild what was dumped, with `place` giving a buffer for each of `memories`."""
        buffers = [m.value if type(m) is _Same else place(m) for m in self.deferred]
        return pickle.loads(data, buffers=buffers)


def clone(value: object) -> tuple[Any, int]:
    """A copy in which shared arrays are still shared, and its size.

    What cannot be pickled is not copied.
    """
    cloner = Cloner()
    try:
        data = cloner.dumps(value)
        size = len(data) + sum(getattr(memory, "nbytes", 0) for memory in cloner.memories())
        return cloner.load(data, _copy), size
    except MemoryError:
        raise
    except Exception:
        return value, 0


def _copy(memory: Any) -> Any:
    if isinstance(memory, tuple):
        region, offset, size = memory
        return region.view(offset, size)
    return arrays().raw_bytes(memory.copy())
