"""Reading a Python extension's interface without running it."""

import ast
import warnings
from typing import Any

from pulsing_kernel.extensions.annotations import Field, Types
from pulsing_kernel.extensions.schemas import schema_of
from pulsing_kernel.extensions.sources import at_line
from pulsing_kernel.protocol.generations import HOOKS, Interface, Signature

Function = ast.FunctionDef | ast.AsyncFunctionDef


def parse(source: str) -> tuple[Interface, Any]:
    """The interface, and the type of its settings if it has any."""
    with at_line(None), warnings.catch_warnings(action="ignore"):
        module = ast.parse(source)
        compile(module, "<extension>", "exec", dont_inherit=True)  # finds a stray `return`
    types, interface, settings = Types(module), Interface(), None
    named = {node.name: node for node in module.body if isinstance(node, Function | ast.ClassDef)}
    for name, node in named.items():
        with at_line(node.lineno):
            if isinstance(node, ast.ClassDef):
                settings = _settings(node, types) if name == "Settings" else settings
            elif name in HOOKS or name.startswith("test_"):
                _check_arity(node, HOOKS.get(name, 0))
                (interface.hooks if name in HOOKS else interface.tests).append(name)
            elif not name.startswith("_") and _is_annotated(node):
                interface.operations.append(_signature(node, types))
    return interface, settings


def _parameters(function: Function) -> list[Field]:
    arguments = function.args
    ordered = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(ordered) - len(arguments.defaults)) + [*arguments.defaults]
    pairs = zip(ordered + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True)
    return [Field(argument.arg, argument.annotation, default) for argument, default in pairs]


def _is_annotated(function: Function) -> bool:
    return bool(function.returns or any(field.annotation for field in _parameters(function)))


def _yields(node: ast.AST) -> bool:
    return any(
        isinstance(part, ast.Yield | ast.YieldFrom)
        or (not isinstance(part, Function | ast.Lambda) and _yields(part))
        for part in ast.iter_child_nodes(node)
    )


def _check_arity(function: Function, count: int) -> None:
    parameters = _parameters(function)
    if not sum(field.default is None for field in parameters) <= count <= len(parameters):
        raise ValueError(f"{function.name} must take {'the state' if count else 'no argument'}")


def _signature(function: Function, types: Types) -> Signature:
    if function.args.posonlyargs or function.args.vararg or function.args.kwarg:
        raise ValueError(f"each parameter of {function.name} needs a name: no *, ** or /")
    if _yields(function):
        raise ValueError(f"{function.name} yields, but an operation has one result: return a list")
    body = types.struct(function.name, _parameters(function), forbid_unknown_fields=True)
    return Signature(
        function.name,
        schema_of(body),
        schema_of(types.of(function.returns)),
        (ast.get_docstring(function) or "").encode(errors="replace").decode(),
        function.lineno,
    )


def _settings(node: ast.ClassDef, types: Types) -> Any:
    if node.bases:
        raise ValueError("Settings must be a plain class or a dataclass, with no base")
    return types.struct("Settings", types.fields(node), forbid_unknown_fields=True)
