"""Digests that are equal across kernels when code and values are. A pickle's are not."""

import dis
import os
import sys
from annotationlib import Format, ForwardRef
from collections.abc import Mapping
from hashlib import blake2b
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeAliasType

from pulsing_kernel.client.handle import Handle, route_of
from pulsing_kernel.shm.region import SHARED
from pulsing_kernel.transport import captures, functions, lazy_imports, pydantic_models
from pulsing_kernel.transport.pickling import Pickler, arrays
from pulsing_kernel.transport.sources import is_library, own_file

_ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None), type(...)})
_NOT_CODE = {"__doc__", "__firstlineno__", "__static_attributes__", "__slotnames__", "_abc_impl"}
_NOT_CODE |= {"__dict__", "__weakref__", "__dataclass_fields__", "__dataclass_params__"}
_NOT_CODE |= {"__annotations_cache__", "__classdictcell__"}
_seen_lazy: dict[str, Any] = {}  # lazy imports that were digested before they were loaded


class _Digester:
    def __init__(self, owner: type | None = None, code_only: bool = False) -> None:
        self._owner = owner  # stands for itself, since its members are digested one by one
        self._code_only = code_only
        self._seen: dict[int, tuple[Any, bytes]] = {}

    def __call__(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _ATOMS:
            text = hex(value) if kind is int else repr(value)
            return f"{len(text)}:{text}".encode(errors="backslashreplace")
        if id(value) not in self._seen:
            self._seen[id(value)] = value, b"cycle"
            digest = blake2b(kind.__name__.encode(), digest_size=16)
            for part in self._parts(value):
                digest.update(part if type(part) is memoryview else self(part))
            self._seen[id(value)] = value, b"#" + digest.digest()
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if hasattr(kind, "wraps_class"):
            return [value.__wrapped__]
        if kind in (tuple, list):
            return value if kind is tuple or not self._code_only else ()
        if kind is CodeType:
            shape = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
            names = value.co_names, value.co_varnames, value.co_freevars
            return value.co_code, value.co_exceptiontable, value.co_consts, names, shape
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, type):
            if value is self._owner or is_library(value.__module__):
                return value.__module__, value.__qualname__
            declared = pydantic_models.declarations(value)
            members = [member for member in vars(value).items() if _is_written(*member)]
            return value.__name__, value.__bases__, *declared, *sorted(members)
        if kind is ForwardRef:
            return [value.evaluate(format=Format.STRING)]
        if kind is TypeAliasType and isinstance(value.evaluate_value, FunctionType):
            return value.__name__, value.evaluate_value
        if lazy_imports.is_lazy(value):
            return lazy_imports.statement(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if behind := captures.functions_of(value):
            return *behind, *(getattr(value, n, None) for n in ("args", "keywords", "__self__"))
        if kind in (set, frozenset):
            return sorted(map(self, value)) if kind is frozenset or not self._code_only else ()
        return () if self._code_only else self._data(value)

    def _function(self, function: FunctionType) -> Any:
        variables = _variables(function, load=not self._code_only)
        if is_library(function.__globals__.get("__name__")):
            enclosed = [variables.get(name) for name in function.__code__.co_freevars]
            return function.__module__, function.__qualname__, enclosed
        if self._code_only:
            variables = {k: v for k, v in variables.items() if _may_be_code(v)}
            imported = []
        else:
            steps = dis.get_instructions(function)
            imported = [_source(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        return function.__code__, defaults, *imported, *sorted(variables.items())

    def _module(self, module: ModuleType) -> Any:
        name = module.__name__
        if self._code_only or name == "__main__" or is_library(name):
            return [name]
        homes = {
            getattr(v, "__name__" if type(v) is ModuleType else "__module__", "")
            for v in vars(module).values()
        }
        used = sorted(home for home in homes if isinstance(home, str) and home in sys.modules)
        return name, _source(name), *(sys.modules[h] for h in used if not is_library(h))

    def _data(self, value: Any) -> Any:
        if type(value) is dict:
            return list(value.items())
        if sources := pydantic_models.compiled_from(value):
            return sources
        if isinstance(value, Handle):
            return [route_of(value).id]
        if isinstance(value, Mapping) and not hasattr(value, "__dict__"):
            return list(value.items())
        pickler = Pickler()
        reduced = pickler.reduce_array(value, _content)
        if reduced is NotImplemented:
            if type(value).__name__ in ("PickleBuffer", "bytearray", "memoryview"):
                return [memoryview(bytes(value))]
            if "descriptor" in type(value).__name__:
                return [value.__name__]
            reducer = pickler.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return [reduced]
        return [list(part) if hasattr(part, "__next__") else part for part in reduced]


def _is_written(name: str, member: object) -> bool:
    """Whether a class attribute comes from its source, and not from using it."""
    if name == "__annotate_func__":  # reading the annotations of a class without any sets it
        return member is not None
    return name not in _NOT_CODE and not pydantic_models.is_derived(name)


def _variables(function: FunctionType, load: bool) -> dict[str, Any]:
    """A lazy import has one digest before and after its first use.

    To be the same in another kernel too, it has to be loaded.
    """
    found = functions.variables(function)
    for name, value in found.items():
        if load:
            found[name] = lazy_imports.resolved(value)
        elif lazy_imports.is_lazy(value := lazy_imports.peek(value)):
            _seen_lazy[name] = value
        else:
            earlier = _seen_lazy.get(name, value)
            found[name] = earlier if lazy_imports.peek(earlier) is value else value
    return found


def _may_be_code(value: object) -> bool:
    if lazy_imports.is_lazy(value):
        return lazy_imports.statement(value)[1] is not None  # or it is a module
    return callable(value)


def _content(memory: Any) -> object:
    """A writable shared array is one particular array. Any other is what it holds."""
    if not isinstance(memory, tuple):
        return blake2b(arrays().raw_bytes(memory)).digest()
    region, offset, size = memory
    return (
        (region.id, offset)
        if region.kind == SHARED
        else blake2b(region.view(offset, size)).digest()
    )


def _source(module: str) -> bytes | None:
    """The text of one of the user's own modules, imported yet or not."""
    if (path := own_file(module)) is None:
        return None
    with open(path, "rb") as file:
        return file.read()


def of_values(values: Mapping[str, Any]) -> dict[str, str]:
    return {label: _Digester()(value).hex() for label, value in values.items()}


def of_code(cls: type) -> str:
    """Changes with the class and the helpers that it calls, but not with data."""
    return _Digester(code_only=True)(cls).hex()


def of_function(function: Any) -> tuple[str, str]:
    """Of its code, and of that with all that it captures. What cannot be read is never equal."""
    code = of_code(function)
    try:
        return code, _Digester()(function).hex()
    except Exception:
        return code, os.urandom(16).hex()


def of_constructor(cls: type) -> dict[str, str]:
    """All of a class that shapes a new actor's state, by what a user would call each part."""
    parts: dict[str, Any] = {"the class": cls.__name__}
    todo, seen = ["__new__", "__init__", "on_start"], set()
    while todo:
        if (name := todo.pop()) in seen or name in _NOT_CODE:
            continue
        seen.add(name)
        for base in (base for base in cls.__mro__[:-1] if name in vars(base)):
            member = vars(base)[name]
            behind = captures.functions_of(member)
            parts[f"{base.__name__}.{name}"] = member
            for function in behind:
                todo += functions.names_in(function.__code__)
                if not is_library(function.__globals__.get("__name__")):
                    variables = _variables(function, load=True)
                    parts |= {f"the variable {k}": v for k, v in variables.items()}
                elif wrapped := getattr(function, "__wrapped__", None):
                    behind += captures.functions_of(wrapped)
    digester = _Digester(cls)
    return {label: digester(parts[label]).hex() for label in sorted(parts)}
