"""Reducers for what annotations are made of, where pickle's own would fail or take too much."""

from annotationlib import Format, ForwardRef
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType
from typing import Any, NewType, ParamSpec, TypeAliasType, TypeVar, TypeVarTuple

from pulsing_kernel.transport import functions
from pulsing_kernel.transport.sources import is_library

_STARS: dict[type, str] = {TypeVar: "", TypeVarTuple: "*", ParamSpec: "**"}


def _reduce_reference(reference: ForwardRef) -> Any:
    """Its text, and its value if it has one by now. It also holds all its module's variables."""
    about: Any = {
        "module": reference.__forward_module__,
        "is_class": reference.__forward_is_class__,
    }
    bare = partial(ForwardRef, **about), (reference.evaluate(format=Format.STRING),)
    try:
        return *bare, (None, {"__cell__": CellType(reference.evaluate())})
    except Exception:
        return bare


def _reduce_parameter(parameter: Any) -> Any:
    """cloudpickle knows only TypeVars, and those only if their bounds can be evaluated."""
    try:
        if type(parameter) is TypeVar and (parameter.__bound__, parameter.__constraints__):
            return NotImplemented
    except Exception:
        pass
    return type(parameter), (parameter.__name__,)


def _reduce_new_type(kind: NewType) -> Any:
    if is_library(kind.__module__):
        return NotImplemented
    return NewType, (kind.__name__, kind.__supertype__), vars(kind)


def _reduce_alias(alias: TypeAliasType) -> Any:
    """A `type` statement stays unevaluated, so it may name itself, or what does not exist."""
    if is_library(alias.__module__):
        return NotImplemented
    name, parameters = alias.__name__, alias.__type_params__
    if not isinstance(evaluate := alias.evaluate_value, FunctionType):  # it was given its value
        return partial(TypeAliasType, type_params=parameters), (name, alias.__value__)
    listed = ", ".join(_STARS[type(parameter)] + parameter.__name__ for parameter in parameters)
    return _make_alias, (alias.__module__, name, listed), evaluate, None, None, _fill_alias


def _make_alias(module: str | None, name: str, parameters: str) -> Any:
    scope: dict[str, Any] = {"__name__": module}
    exec(f"type {name}{f'[{parameters}]' if parameters else ''} = __value__(1)", scope)
    return scope[name]


def _fill_alias(alias: Any, evaluate: FunctionType) -> None:
    alias.evaluate_value.__globals__["__value__"] = evaluate
    own = {parameter.__name__: parameter for parameter in alias.__type_params__}
    for name, cell in functions.cells(evaluate):
        if name in own:
            cell.cell_contents = own[name]


REDUCERS: dict[type, Callable[[Any], Any]] = {
    ForwardRef: _reduce_reference,
    NewType: _reduce_new_type,
    TypeAliasType: _reduce_alias,
    **dict.fromkeys(_STARS, _reduce_parameter),
}
