"""A Python function as an operation: its parameters are the fields of the request body."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from typing import Any, get_type_hints

import msgspec

from pulsing_kernel.protocol.errors import Code, ServiceError


@lru_cache(maxsize=1024)
def body_type(function: Callable[..., Any], skip_self: bool) -> type[msgspec.Struct]:
    """A struct with a field for each parameter. Those without an annotation take any JSON."""
    hints = get_type_hints(function, include_extras=True)
    fields: list[tuple[str, Any] | tuple[str, Any, Any]] = []
    for parameter in list(inspect.signature(function).parameters.values())[skip_self:]:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"{function.__qualname__} takes {parameter}, which has no field name")
        field = parameter.name, hints.get(parameter.name, Any)
        fields.append(
            field if parameter.default is parameter.empty else (*field, _default(parameter))
        )
    return msgspec.defstruct(function.__name__, fields, kw_only=True, forbid_unknown_fields=True)


def _default(parameter: inspect.Parameter) -> Any:
    if isinstance(parameter.default, list | dict | set):
        return msgspec.field(default_factory=parameter.default.copy)
    return parameter.default


def arguments_for(method: Callable[..., Any], body: object) -> dict[str, Any]:
    """Check a request body against a method's signature, and return its keyword arguments."""
    struct = body_type(getattr(method, "__func__", method), inspect.ismethod(method))
    try:
        return msgspec.structs.asdict(msgspec.convert(body, struct))
    except msgspec.ValidationError as error:
        raise ServiceError(Code.INVALID_ARGUMENT, str(error)) from None
