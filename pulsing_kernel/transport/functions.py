"""A function by value: its code, and of its module only the variables that the code names.

cloudpickle's own reducer evaluates annotations, and misses the names that class bodies read.
"""

import dis
import sys
import weakref
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from pulsing_kernel.protocol import hints
from pulsing_kernel.transport import lazy_imports
from pulsing_kernel.transport.lazy_imports import is_lazy

_CLASS_BODY = "__classdict__"  # the cell through which annotations see their class's attributes
_READS = "LOAD_GLOBAL", "DELETE_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"
_OF_A_MODULE = "__package__", "__name__", "__path__", "__file__"
_ATTRIBUTES = (
    *("__name__", "__qualname__", "__module__", "__doc__"),
    *("__defaults__", "__kwdefaults__", "__type_params__"),
)
_globals_read: weakref.WeakKeyDictionary[CodeType, tuple[str, ...]] = weakref.WeakKeyDictionary()


def globals_read(code: CodeType) -> tuple[str, ...]:
    """The global variables that the code reads. Of a cell's, those it has not assigned before."""
    if (known := _globals_read.get(code)) is not None:
        return known
    read: list[str] = []
    assigned: set[str] = set()
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME":
            assigned.add(step.argval)
        elif step.opname in _READS or (step.opname == "LOAD_NAME" and step.argval not in assigned):
            read.append(step.argval)
        elif isinstance(step.argval, CodeType):
            hidden = assigned if code.co_name == "<module>" else ()  # a class body hides none
            read += [name for name in globals_read(step.argval) if name not in hidden]
    return _globals_read.setdefault(code, tuple(dict.fromkeys(read)))


def names_in(code: CodeType) -> set[str]:
    """Every global and attribute name in the code, nested functions included."""
    nested = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*nested)


def is_annotation(code: CodeType) -> bool:
    """Whether Python made it to evaluate annotations, an alias or a bound."""
    return code.co_posonlyargcount == 1 and code.co_varnames[0] in ("format", ".format")


def variables(function: FunctionType) -> dict[str, Any]:
    """The globals and enclosing variables that a function mentions."""
    named, enclosed = _mentioned(function)
    enclosed.pop("__class__", None)
    in_class: dict[str, Any] = enclosed.pop(_CLASS_BODY, {})
    return named | in_class | enclosed


def without_lazy_annotations(function: Any) -> Any:
    """A copy to inspect, whose annotations find no lazy import. Reading them imports nothing."""
    if not isinstance(function, FunctionType) or not _annotations_import(function):
        return function
    annotate: Any = function.__annotate__
    scope = {name: value for name, value in variables(annotate).items() if not is_lazy(value)}
    copy = FunctionType(function.__code__, {}, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__annotate__ = FunctionType(annotate.__code__, scope, closure=annotate.__closure__)
    return copy


def reduce(function: FunctionType, scopes: dict[int, dict[str, Any]]) -> tuple[Any, ...]:
    """`scopes` lasts for one pickle, in which the functions of one module share their globals."""
    code, real = function.__code__, function.__globals__
    if (scope := scopes.get(id(real))) is None:
        scope = scopes[id(real)] = {name: real[name] for name in _OF_A_MODULE if name in real}
    named, enclosed = _mentioned(function)
    if is_annotation(code):
        named |= hints.imports_to_take(set(globals_read(code)) - named.keys(), real)
    attributes = {name: getattr(function, name) for name in _ATTRIBUTES} | _annotations(function)
    submodules = list(_submodules(code, [*named.values(), *enclosed.values()]))
    state = attributes, vars(function), named, enclosed, submodules
    return _make, (code, scope), state, None, None, _fill


def _make(code: CodeType, scope: dict[str, Any]) -> FunctionType:
    """It is filled in later, since what it mentions may lead back to it."""
    scope["__builtins__"] = __builtins__
    return FunctionType(code, scope, closure=tuple(CellType() for _ in code.co_freevars))


def _fill(function: FunctionType, state: tuple[Any, ...]) -> None:
    attributes, extra, named, enclosed, _ = state  # unpickling the submodules has imported them
    for name, value in attributes.items():
        setattr(function, name, value)
    vars(function).update(extra)
    function.__globals__.update(named)
    for name, cell in cells(function):
        if name in enclosed:
            cell.cell_contents = enclosed[name]


def cells(function: FunctionType) -> Iterator[tuple[str, CellType]]:
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def _mentioned(function: FunctionType) -> tuple[dict[str, Any], dict[str, Any]]:
    names, scope, enclosed = globals_read(function.__code__), function.__globals__, {}
    for name, cell in cells(function):
        try:
            enclosed[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    if (body := enclosed.get(_CLASS_BODY)) is not None:
        visible = *names, *function.__code__.co_freevars
        enclosed[_CLASS_BODY] = {name: body[name] for name in visible if name in body}
        names = tuple(name for name in names if name not in body)
    return {name: scope[name] for name in names if name in scope}, enclosed


def _annotations(function: FunctionType) -> dict[str, Any]:
    """Their values. If reading those would fail or import, the function that computes them."""
    if not _annotations_import(function):
        try:
            return {"__annotations__": function.__annotations__}
        except Exception:
            pass
    return {"__annotate__": function.__annotate__}


def _annotations_import(function: FunctionType) -> bool:
    annotate = function.__annotate__
    return isinstance(annotate, FunctionType) and any(map(is_lazy, variables(annotate).values()))


def _submodules(code: CodeType, values: Iterable[Any]) -> Iterator[Any]:
    """Code that says `a.b.c` names only `a`, and relies on an earlier `import a.b.c`."""
    for value in values:
        if is_lazy(value):
            yield from _below(lazy_imports.bound_name(value), names_in(code), lazily=True)
        elif isinstance(value, ModuleType) and "__path__" in vars(value):
            yield from _below(value.__name__, names_in(code), lazily=False)


def _below(package: str, names: set[str], lazily: bool) -> Iterator[Any]:
    pending = [name for name in lazy_imports.pending() if name.startswith(f"{package}.")]
    for module in sorted(f"{package}.{name}" for name in names):
        if loaded := sys.modules.get(module):
            yield lazy_imports.make(module) if lazily else loaded
        elif module in pending:
            yield lazy_imports.make(module)
        elif not any(name.startswith(f"{module}.") for name in pending):
            continue
        yield from _below(module, names, lazily)
