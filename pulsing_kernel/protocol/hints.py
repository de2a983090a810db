"""Annotations as real types, for checking requests against them.

A name that is imported only under `if TYPE_CHECKING:` is imported when an annotation needs it.
"""

import ast
import builtins
import copy
import inspect
import linecache
import operator
import sys
import typing
from annotationlib import Format, annotations_to_string, get_annotations
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial, reduce
from typing import Any

Hints = dict[str, Any]
_TAKEN = "__import_of_{}__"  # a variable with the statement, in code that has left its notebook


def is_sentinel(value: object) -> bool:
    """Python 3.15's, or its backport in typing_extensions."""
    kind = type(value)
    return kind.__name__ == "sentinel" and kind.__module__ in ("builtins", "typing_extensions")


def of_parameters(function: Any) -> Hints:
    """Raises TypeError for an annotation that cannot be evaluated, as do the others here."""
    return _hints(function, lambda name: name != "return")


def of_result(function: Any) -> Any:
    return _hints(function, lambda name: name == "return").get("return", Any)


def of_fields(cls: type) -> Hints:
    """The class's own, without those of its bases."""
    return _hints(cls, lambda name: True)


def of_records(kinds: Iterable[Any]) -> dict[type, Hints]:
    """The fields of each dataclass, TypedDict or the like that these types lead to."""
    found: dict[type, Hints] = {}
    todo, seen = list(kinds), {}
    while todo:
        if id(kind := todo.pop()) in seen:
            continue
        seen[id(kind)] = kind
        if isinstance(kind, typing.TypeAliasType):
            todo.append(_value_of(kind))
        elif (origin := typing.get_origin(kind)) is not None:
            todo += origin, *typing.get_args(kind)
        elif isinstance(kind, type) and _is_record(kind):
            found[kind] = of_fields(kind)
            todo += *kind.__bases__, *found[kind].values()
    return {cls: fields for cls, fields in found.items() if fields}


def assign(hints: dict[Any, Hints]) -> None:
    """Make these the annotations of their owners, so that msgspec can read them as they are."""
    for owner, annotations in hints.items():
        owner.__annotations__ = annotations
        owner.__annotate__ = partial(_annotate, annotations)  # a TypedDict's subclasses read this


def _annotate(annotations: Hints, format: Format) -> Hints:
    return annotations_to_string(annotations) if format == Format.STRING else dict(annotations)


def imports_to_take(names: set[str], scope: dict[str, Any]) -> dict[str, str]:
    """Variables from which another process can learn how `scope` would import these names."""
    missing = sorted(names.difference(vars(builtins)))
    return {_TAKEN.format(n): found for n in missing if (found := _guarded_import(n, scope))}


def _import(missing: NameError, scope: dict[str, Any]) -> dict[str, Any]:
    """The variable that is missing. It raises the error again if nothing would import that."""
    if (statement := _guarded_import(name := missing.name or "", scope)) is None:
        raise missing
    scratch = {key: scope.get(key) for key in ("__name__", "__package__")}
    exec(statement, scratch)
    return {name: scratch[name]}


def _guarded_import(name: str, scope: dict[str, Any]) -> str | None:
    """The statement that imports `name` under `if TYPE_CHECKING:`, in the module of `scope`.

    Code that has no file has this process's cells searched, the latest first.
    """
    if taken := scope.get(_TAKEN.format(name)):
        return str(taken)
    if file := scope.get("__file__"):
        sources = [linecache.getlines(file)]
    else:
        entries = reversed(list(linecache.cache.values()))
        sources = [entry[2] for entry in entries if len(entry) == 4 and entry[1] is None]
    guarded = (text for text in map("".join, sources) if "TYPE_CHECKING" in text)
    return next((found[name] for found in map(_guarded_imports, guarded) if name in found), None)


@lru_cache(maxsize=64)
def _guarded_imports(source: str) -> dict[str, str]:
    found: dict[str, str] = {}
    with suppress(SyntaxError):
        for block in ast.walk(ast.parse(source)):
            if isinstance(block, ast.If) and ast.unparse(block.test).endswith("TYPE_CHECKING"):
                for node in (node for line in block.body for node in ast.walk(line)):
                    found |= _by_name(node) if isinstance(node, ast.Import | ast.ImportFrom) else {}
    return found


def _by_name(statement: ast.Import | ast.ImportFrom) -> dict[str, str]:
    """A statement of its own for each name that it binds."""
    singles = {}
    for alias in statement.names:
        single = ast.unparse(copy.replace(statement, names=[alias]))
        singles[(alias.asname or alias.name).partition(".")[0]] = single.removeprefix("lazy ")
    return singles


def _is_record(cls: type) -> bool:
    marks = "__dataclass_fields__", "__required_keys__", "_fields", "__struct_fields__"
    return any(hasattr(cls, mark) for mark in marks)


def _hints(owner: Any, wanted: Callable[[str], bool]) -> Hints:
    hints = {}
    for name, annotation in get_annotations(owner, format=Format.FORWARDREF).items():
        if wanted(name):
            try:
                hints[name] = _without_sentinels(_evaluate(annotation, owner))
            except (NameError, ImportError, AttributeError, SyntaxError) as error:
                where = f"{name!r} in {owner.__qualname__}"
                raise TypeError(f"the annotation of {where} cannot be read: {error}") from None
    return hints


def _evaluate(annotation: Any, owner: Any) -> Any:
    if isinstance(annotation, type):
        return annotation
    local = {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
    if isinstance(owner, type):
        scope = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        local |= {name: value for name, value in vars(owner).items() if isinstance(value, type)}
    else:
        scope = getattr(inspect.unwrap(owner), "__globals__", {})
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    while True:
        try:
            return typing.get_type_hints(holder, scope, local, include_extras=True)["it"]
        except NameError as error:
            if error.name in local:
                raise
            local |= _import(error, scope)


def _value_of(alias: typing.TypeAliasType) -> Any:
    """It finds names only among its globals, which keep the imports until it has its value."""
    try:
        return alias.__value__
    except NameError as error:
        scope = inspect.trace(0)[-1].frame.f_globals
        try:
            scope |= (added := _import(error, scope))
        except (NameError, ImportError) as cause:
            raise TypeError(f"the type {alias.__name__} cannot be read: {cause}") from None
    try:
        return _value_of(alias)
    finally:
        for name in added:
            del scope[name]


def _without_sentinels(kind: Any) -> Any:
    """`int | MISSING` is an int that may be left out. JSON has no sentinels."""
    if not isinstance(kind, typing.Union) or not any(map(is_sentinel, kind.__args__)):  # type: ignore[arg-type]
        return kind
    kept = [choice for choice in typing.get_args(kind) if not is_sentinel(choice)]
    return reduce(operator.or_, kept or [Any])
