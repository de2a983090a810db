"""A Python function as an operation: its parameters are the fields of the request body."""

import inspect
import os
import sys
from annotationlib import Format
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from pulsing_kernel.protocol import hints
from pulsing_kernel.protocol.errors import Code, ServiceError


@lru_cache(maxsize=1024)
def body_type(function: Callable[..., Any], skip_self: bool) -> type[msgspec.Struct]:
    """A struct with a field for each parameter. Those without an annotation take any JSON."""
    kinds = hints.of_parameters(function)
    fields: list[tuple[str, Any] | tuple[str, Any, Any]] = []
    for parameter in parameters(function)[skip_self:]:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{function.__qualname__} takes {parameter}, which has no field name")
        field = parameter.name, kinds.get(parameter.name, Any)
        fields.append(
            field if parameter.default is parameter.empty else (*field, _default(parameter))
        )
    return msgspec.defstruct(function.__name__, fields, kw_only=True, forbid_unknown_fields=True)


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Whether or not their annotations can be evaluated."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    return list(signature.parameters.values())


def _default(parameter: inspect.Parameter) -> Any:
    if isinstance(parameter.default, list | dict | set):
        return msgspec.field(default_factory=parameter.default.copy)
    if hints.is_sentinel(parameter.default):  # a schema could not show it
        return msgspec.field(default_factory=lambda: parameter.default)
    return parameter.default


def build(annotation: Any, value: Any) -> Any:
    """msgspec's hook for the classes that it does not know. A list can stand for an array."""
    cls = getattr(annotation, "__origin__", annotation)
    if issubclass(cls, os.PathLike):
        return cls(value)
    if hasattr(cls, "model_validate"):
        return cls.model_validate(value)
    if isinstance(value, list) or hasattr(value, "__array__"):
        if cls is getattr(sys.modules.get("numpy"), "ndarray", None):
            return sys.modules["numpy"].asarray(value)
        if cls is getattr(sys.modules.get("torch"), "Tensor", None):
            return sys.modules["torch"].as_tensor(value)
    return value


def arguments_for(method: Callable[..., Any], body: object) -> dict[str, Any]:
    """Check a request body against a method's signature, and return its keyword arguments."""
    struct = body_type(getattr(method, "__func__", method), inspect.ismethod(method))
    try:
        return msgspec.structs.asdict(msgspec.convert(body, struct))
    except msgspec.ValidationError as error:
        raise ServiceError(Code.INVALID_ARGUMENT, str(error)) from None
