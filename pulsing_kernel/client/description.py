"""A class's public methods as plain data, so that any process can offer a handle to it."""

import inspect
from annotationlib import Format
from functools import partialmethod, singledispatchmethod
from typing import Any

from pulsing_kernel.protocol.records import MethodInfo
from pulsing_kernel.transport.functions import without_lazy_annotations

_HOOKS = ("on_start", "on_stop", "on_upgrade")


class _Text(str):
    def __repr__(self) -> str:
        return str(self)


def functions(cls: type) -> dict[str, Any]:
    """The public methods and hooks, as the class gives them."""
    found = {}
    for name in dir(cls):
        member = inspect.getattr_static(cls, name, None)
        wrapped = isinstance(member, classmethod | partialmethod | singledispatchmethod)
        if (
            not name.startswith("_")
            and (wrapped or callable(member))
            and not isinstance(member, type)
        ):
            found[name] = getattr(cls, name)
    return found


def methods(cls: type) -> dict[str, MethodInfo]:
    described = {}
    for name, function in functions(cls).items():
        if name not in _HOOKS:
            inner, shape = inspect.unwrap(function), bound_signature(cls, name)
            described[name] = MethodInfo(
                streams=inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner),
                doc=inspect.getdoc(function),
                parameters=[
                    (p.name, int(p.kind), _text(p.default, repr), _text(p.annotation))
                    for p in shape.parameters.values()
                ],
                returns=_text(shape.return_annotation),
            )
    return described


def traits(cls: type) -> dict[str, Any]:
    """What the runtime must know before it has the class."""
    is_async = any(
        inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        for function in functions(cls).values()
    )
    return {"is_async": is_async, "receives": hasattr(cls, "receive")}


def signature_of(function: Any) -> inspect.Signature:
    """Its annotations are their text where evaluating them would fail, or import something."""
    if inspect.isfunction(function):
        inner = inspect.unwrap(function, stop=lambda outer: hasattr(outer, "__signature__"))
        function = without_lazy_annotations(inner)
    try:
        return inspect.signature(function)
    except Exception:
        shape = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [p.replace(annotation=_unquoted(p.annotation)) for p in shape.parameters.values()]
    return inspect.Signature(parameters, return_annotation=_unquoted(shape.return_annotation))


def _unquoted(annotation: object) -> object:
    return _Text(annotation) if isinstance(annotation, str) else annotation


def bound_signature(cls: type, name: str) -> inspect.Signature:
    """A method's signature without `self`."""
    member = inspect.getattr_static(cls, name)
    try:
        shape = signature_of(getattr(cls, name))
    except TypeError, ValueError:  # some built-in methods have none
        return inspect.signature(lambda *args, **kwargs: None)
    parameters = list(shape.parameters.values())
    takes_self = hasattr(member, "__get__") and not isinstance(member, staticmethod | classmethod)
    if takes_self and parameters and parameters[0].kind < inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    return shape.replace(parameters=parameters)


def signature(info: MethodInfo, cls: type | None, name: str) -> inspect.Signature:
    """The real signature where the class is at hand, and elsewhere one that prints the same."""
    if cls is not None and hasattr(cls, name):
        return bound_signature(cls, name)

    def shown(text: str | None) -> Any:
        return inspect.Parameter.empty if text is None else _Text(text)

    parameters = [
        inspect.Parameter(label, kind, default=shown(default), annotation=shown(annotation))  # type: ignore[arg-type]
        for label, kind, default, annotation in info["parameters"]
    ]
    return inspect.Signature(parameters, return_annotation=shown(info["returns"]))


def _text(value: object, show: Any = inspect.formatannotation) -> str | None:
    return None if value is inspect.Parameter.empty else str(show(value))[:200]
