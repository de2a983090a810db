"""cloudpickle, taught about arrays, exceptions and classes that come back to where they began."""

import copyreg
import marshal
import pickle
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FunctionType, ModuleType, TracebackType
from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import _class_setstate

from pulsing_kernel.protocol.hints import is_sentinel
from pulsing_kernel.transport import (
    functions,
    lazy_imports,
    pydantic_models,
    sentinels,
    typing_objects,
)
from pulsing_kernel.transport.sources import cell_source, is_library, remember_source

_PLACEHOLDER = bytearray(1)
_arrays: ModuleType | None = None
# Installed classes and functions, which cloudpickle is slow to recognise. Nobody redefines them.
_by_name: dict[int, object] = {}

# Classes that arriving copies must not overwrite, as cloudpickle would: those defined here, whose
# methods use the live globals, and an actor's own, which only an upgrade may change.
_native: weakref.WeakSet[type] = weakref.WeakSet()
_foreign: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()  # True: an actor's
_journal: ContextVar[list[tuple[type, dict[str, Any]]] | None] = ContextVar("journal", default=None)


class Chunks(list[bytes]):
    """The cheapest file that a pickler can write to."""

    write = list.append

    @property
    def nbytes(self) -> int:
        return sum(map(len, self))

    def tobytes(self) -> bytes:
        return b"".join(self)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves the memory of arrays out of the pickle, and lists it in `deferred`.

    Each entry is a `Span` of shared memory or an ordinary array. `pickle.loads` wants one buffer
    for each, in order.
    """

    def __init__(self) -> None:
        self._chunks = Chunks()
        self._ordinary: set[type] = set()  # types whose instances pickle can be left to
        self.deferred: list[Any] = []
        self._placed: dict[int, Any] = {}
        deferred, placed = self.deferred, self._placed  # a closure over `self` would be a cycle

        def on_buffer(buffer: pickle.PickleBuffer) -> None:
            key = id(buffer)
            deferred.append(
                placed.pop(key) if key in placed else arrays().from_buffer(buffer.raw())
            )

        # cloudpickle's own is a ChainMap, which costs a microsecond for each object.
        self.dispatch_table = copyreg.dispatch_table | self._dispatch_table
        super().__init__(self._chunks, 5, on_buffer)

    def dumps(self, value: object) -> bytes:
        return self.dump_chunks(value).tobytes()

    def dump_chunks(self, value: object) -> Chunks:
        pickle.Pickler.dump(self, value)
        return self._chunks

    def defer(self, memory: object) -> pickle.PickleBuffer:
        placeholder = pickle.PickleBuffer(_PLACEHOLDER)
        self._placed[id(placeholder)] = memory
        return placeholder

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in self._ordinary or _by_name.get(id(obj)) is obj:
            return NotImplemented
        if kind is FunctionType or isinstance(obj, type):
            reduce = super().reducer_override if kind is FunctionType else self._reduce_class
            if (reduced := reduce(obj)) is NotImplemented and is_library(obj.__module__):
                _by_name[id(obj)] = obj
            return reduced
        if kind is CodeType:  # cloudpickle would drop its file name, which tracebacks need
            return self.reduce_code(obj)
        if obj is getattr(sys.modules.get("dataclasses"), "MISSING", None):
            return "MISSING"  # a copy would count as a field's default
        if hasattr(kind, "__array__"):
            if hasattr(kind, "__arrow_array__") and arrays().goes_as_it_is(obj):
                return copyreg.__newobj__, (kind,), vars(obj) | {"_cache": {}}  # type: ignore[attr-defined]
            return self.reduce_array(obj, self.defer)
        if kind in typing_objects.REDUCERS:
            return typing_objects.REDUCERS[kind](obj)
        if lazy_imports.is_lazy(obj):
            return lazy_imports.make, lazy_imports.statement(obj)
        if is_sentinel(obj):
            return sentinels.reduce(obj)
        if reduced := pydantic_models.reduce_validated(obj):
            return reduced
        if isinstance(obj, BaseException):
            from tblib.pickling_support import pickle_exception

            return pickle_exception(obj)
        if isinstance(obj, TracebackType):
            from pulsing_kernel.transport import tracebacks

            return tracebacks.reduce(obj)
        self._ordinary.add(kind)
        return NotImplemented

    @staticmethod
    def reduce_code(code: CodeType) -> Any:
        lines = None if functions.is_annotation(code) else cell_source(code.co_filename)
        return _load_code, (marshal.dumps(code), lines)

    @staticmethod
    def reduce_array(obj: Any, defer: Callable[[Any], object]) -> Any:
        if isinstance(obj, getattr(sys.modules.get("numpy"), "ndarray", ())):
            return arrays().reduce_array(obj, defer) or NotImplemented
        if isinstance(obj, getattr(sys.modules.get("torch"), "Tensor", ())):
            return arrays().reduce_tensor(obj, defer) or NotImplemented
        return NotImplemented

    def _dynamic_function_reduce(self, function: FunctionType) -> Any:
        """cloudpickle calls this for a function that cannot be imported."""
        return functions.reduce(function, self.globals_ref)

    def _reduce_class(self, cls: type) -> Any:
        if cls.__module__ != "__main__":
            decorated = getattr(sys.modules.get(cls.__module__), "__dict__", {}).get(cls.__name__)
            if getattr(type(decorated), "wraps_class", False) and decorated.__wrapped__ is cls:  # type: ignore[union-attr]
                return _unwrap, (cls.__module__, cls.__name__)
        of_a_model = pydantic_models.members(cls) if not is_library(cls.__module__) else {}
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented or reduced[-1] is not _class_setstate:
            return reduced
        if is_library(cls.__module__) and (name := _private_name(cls)):
            return getattr, (sys.modules[cls.__module__], name)
        if cls not in _foreign:
            _native.add(cls)
        make, arguments, (members, slots), *rest, _ = reduced
        members = _class_members(cls, members | of_a_model)
        return make, arguments, (members, slots), *rest, _fill_class


def _private_name(cls: type) -> str | None:
    """The base of every TypedDict, for one, is not in its module under its own name."""
    variables = list(vars(sys.modules[cls.__module__]).items())
    return next((name for name, value in variables if value is cls and name[0] == "_"), None)


def _class_members(cls: type, members: dict[str, Any]) -> dict[str, Any]:
    """Corrects cloudpickle's choice, which leaves out annotations that nobody has read yet."""
    members.pop("__classdictcell__", None)
    annotate = vars(cls).get("__annotate_func__")
    return {"__annotate__": annotate, **members} if annotate else members


def arrays() -> ModuleType:
    """The array reducers. Importing them imports NumPy, which many programs never need."""
    global _arrays
    if _arrays is None:
        from pulsing_kernel.shm import arrays as module

        _arrays = module
    return _arrays


def _load_code(data: bytes, lines: list[str] | None) -> CodeType:
    code: CodeType = marshal.loads(data)
    if lines:
        remember_source(code.co_filename, lines)
    return code


def _unwrap(module: str, name: str) -> Any:
    from importlib import import_module

    found = getattr(import_module(module), name)
    return getattr(found, "__wrapped__", found)


def _fill_class(cls: type, state: Any) -> None:
    journal = _journal.get()
    if cls in _native or (journal is None and _foreign.get(cls)):
        return
    if journal is not None and cls in _foreign:
        journal.append((cls, {name: vars(cls)[name] for name in state[0] if name in vars(cls)}))
    _foreign[cls] = journal is not None
    _class_setstate(cls, state)


def install(load: Callable[[], Any]) -> tuple[Any, Callable[[], None]]:
    """Unpickle an actor's own code. Also returns what undoes the changes to existing classes."""
    journal: list[tuple[type, dict[str, Any]]] = []

    def undo() -> None:
        for cls, attributes in reversed(journal):
            attributes.pop("_abc_impl", None)
            _class_setstate(cls, (attributes, {}))

    token = _journal.set(journal)
    try:
        return load(), undo
    except BaseException:
        undo()
        raise
    finally:
        _journal.reset(token)
