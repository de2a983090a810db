"""A typed function as a tool: its schema, and the checking of its arguments."""

import inspect
import os
from collections.abc import Callable
from typing import Any

import msgspec

from pulsing_kernel.forge.result import ToolError
from pulsing_kernel.protocol.manifest import json_schema
from pulsing_kernel.protocol.signatures import body_type, build

Json = dict[str, Any]
Function = Callable[..., Any]


def describe(function: Function, name: str | None = None) -> Json:
    """The tool as MCP lists it. Google, NumPy and Sphinx docstrings describe its arguments."""
    import docstring_parser

    doc = docstring_parser.parse(inspect.getdoc(function) or "")
    cached = json_schema(_arguments_type(function), _schema_of_class)
    schema = msgspec.to_builtins(cached, enc_hook=str)  # a copy
    del schema["title"]
    if definitions := _take_definitions(schema):
        schema["$defs"] = definitions
    for parameter in doc.params:
        if parameter.description and parameter.arg_name in schema["properties"]:
            text = " ".join(parameter.description.split())
            schema["properties"][parameter.arg_name]["description"] = text
    return {
        "name": name or function.__name__,
        "description": (doc.description or "").strip(),
        "inputSchema": schema,
    }


def checker(function: Function) -> Callable[[Any], Json]:
    """What turns a call's JSON into the function's keyword arguments, or raises ToolError."""
    struct = _arguments_type(function)

    def check(arguments: Any) -> Json:
        try:
            return msgspec.structs.asdict(msgspec.convert(arguments, struct, dec_hook=build))
        except msgspec.ValidationError as error:
            fields = msgspec.structs.fields(struct)
            for field in fields:  # models send null for an argument that they mean to leave out
                if not field.required and str(error).endswith(f"got `null` - at `$.{field.name}`"):
                    return check({n: v for n, v in arguments.items() if n != field.name})
            takes = ", ".join(f.name if f.required else f"{f.name} (optional)" for f in fields)
            raise ToolError(f"Invalid arguments: {error}. It takes: {takes or 'none'}.") from None

    return check


def _arguments_type(function: Function) -> type[msgspec.Struct]:
    return body_type(getattr(function, "__func__", function), inspect.ismethod(function))


def _take_definitions(schema: Any) -> Json:
    """A Pydantic model brings its own, but references look for them at the top."""
    if not isinstance(schema, dict | list):
        return {}
    found: Json = {}
    for part in schema.values() if isinstance(schema, dict) else schema:
        found |= _take_definitions(part)
    return found | schema.pop("$defs", {}) if isinstance(schema, dict) else found


def _schema_of_class(cls: Any) -> Json:
    if hasattr(cls, "model_json_schema"):
        return dict(cls.model_json_schema())
    if issubclass(cls, os.PathLike):
        return {"type": "string"}
    if hasattr(cls, "__array_interface__"):
        return {"type": "array", "items": {}}
    raise TypeError(f"{cls.__name__} has no JSON form: use a dataclass, a TypedDict or Pydantic")
