"""Types as JSON schemas, which is how operations in any language are compared."""

from typing import Any

import msgspec

Schema = dict[str, Any]
_ARRAYS = ("ndarray", "Tensor")
_WORDS = {"integer": "int", "number": "float", "string": "str", "boolean": "bool", "null": "None"}
_FLOORS = "minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"
_CEILINGS = "maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"
_EXACT = "format", "pattern", "multipleOf", "contentEncoding"

# Stand-ins, so that reading an annotation imports neither NumPy nor torch.
ARRAY_TYPES = {name: type(name, (), {}) for name in _ARRAYS}


def schema_of(kind: Any) -> Schema:
    """A schema with no references. Raises TypeError for what cannot travel as data."""
    schema = msgspec.json.schema(kind, schema_hook=_array)
    inlined: Schema = _inline(schema, schema.pop("$defs", {}), ())
    return inlined


def _array(kind: type) -> Schema:
    if kind.__name__ not in _ARRAYS:
        raise TypeError(f"{kind.__name__} is neither JSON data nor an array")
    return {"type": "object", "format": kind.__name__}


def _inline(part: Any, definitions: Schema, within: tuple[str, ...]) -> Any:
    if isinstance(part, list):
        return [_inline(item, definitions, within) for item in part]
    if not isinstance(part, dict):
        return part
    if isinstance(reference := part.get("$ref"), str):
        name = reference.rpartition("/")[2]
        return {} if name in within else _inline(definitions[name], definitions, (*within, name))
    return {key: _inline(value, definitions, within) for key, value in part.items()}


def fits(given: Schema, wanted: Schema) -> bool:
    """Whether every value of `given` is also one of `wanted`."""
    if "anyOf" in given:
        return all(fits(choice, wanted) for choice in given["anyOf"])
    if len(given.get("enum", ())) > 1:
        return all(fits({"enum": [value]}, wanted) for value in given["enum"])
    if "anyOf" in wanted:
        return any(fits(given, choice) for choice in wanted["anyOf"])
    if "enum" in wanted:
        return "enum" in given and given["enum"][0] in wanted["enum"]
    if "type" not in wanted:
        return True
    if "enum" in given:
        given = schema_of(type(given["enum"][0]))
    if given.get("type") != wanted["type"] and (given.get("type"), wanted["type"]) != (
        "integer",
        "number",
    ):
        return False
    if not _within_bounds(given, wanted):
        return False
    if wanted["type"] == "array":
        return _items_fit(given, wanted)
    return wanted["type"] != "object" or (
        given.get("format") == wanted.get("format") and _fields_fit(given, wanted)
    )


def _within_bounds(given: Schema, wanted: Schema) -> bool:
    return (
        all(key in given and given[key] >= wanted[key] for key in _FLOORS if key in wanted)
        and all(key in given and given[key] <= wanted[key] for key in _CEILINGS if key in wanted)
        and all(given.get(key) == wanted[key] for key in _EXACT if key in wanted)
    )


def _items_fit(given: Schema, wanted: Schema) -> bool:
    rest = given.get("items") or {}
    if "prefixItems" in wanted:
        items = given.get("prefixItems") or [rest] * len(wanted["prefixItems"])
        return all(map(fits, items, wanted["prefixItems"], strict=False))
    return all(fits(item, wanted.get("items") or {}) for item in given.get("prefixItems", [rest]))


def _fields_fit(given: Schema, wanted: Schema) -> bool:
    fields, rest = given.get("properties", {}), given.get("additionalProperties") or {}
    if "properties" not in wanted:
        values = fields.values() if "properties" in given else [rest]
        return all(fits(value, wanted.get("additionalProperties") or {}) for value in values)
    return set(wanted.get("required", ())) <= set(given.get("required", ())) and all(
        fits(fields.get(name, rest), field)
        for name, field in wanted["properties"].items()
        if name in fields or "properties" not in given
    )


def spell(schema: Schema) -> str:
    """About as one would write the type in Python."""
    if "anyOf" in schema:
        return " | ".join(map(spell, schema["anyOf"]))
    if "enum" in schema:
        return f"Literal{schema['enum']}"
    if "prefixItems" in schema:
        return f"tuple[{', '.join(map(spell, schema['prefixItems']))}]"
    if "properties" in schema:
        fields = (f"{name}: {spell(field)}" for name, field in schema["properties"].items())
        return f"{{{', '.join(fields)}}}"
    kind = schema.get("format") or schema.get("type", "Any")
    if kind == "array":
        kind = f"list[{spell(schema.get('items') or {})}]"
    elif kind == "object":
        kind = f"dict[str, {spell(schema.get('additionalProperties') or {})}]"
    bounds = ", ".join(f"{key} {schema[key]}" for key in _FLOORS + _CEILINGS if key in schema)
    return f"{_WORDS.get(kind, kind)} ({bounds})" if bounds else str(_WORDS.get(kind, kind))
