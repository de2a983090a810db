"""Pydantic's model classes, which hold compiled state beside what their source says."""

import dataclasses
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

_PREFIX = "__pydantic_"


def members(cls: Any) -> dict[str, Any]:
    """What a copy of the class needs, or nothing if it is not a model.

    A model that names a later class is finished on first use, from its module's variables. Another
    process lacks those, so it is finished here.
    """
    if _PREFIX + "complete__" not in vars(cls):
        return {}
    if not cls.__pydantic_complete__ and hasattr(cls, "model_rebuild"):
        with suppress(Exception):  # its first use will say what is wrong
            cls.model_rebuild(raise_errors=False)
    found = {name: member for name, member in vars(cls).items() if name.startswith(_PREFIX)}
    return found | {_PREFIX + "parent_namespace__": None}  # every local of the code that made it


def declarations(cls: Any) -> list[Any]:
    """What the source says of its fields and validators. Unlike its schema, this has no ids."""
    found = members(cls)
    decorators = found.get(_PREFIX + "decorators__")
    kinds = [getattr(decorators, kind) for kind in getattr(decorators, "__slots__", ())]
    declared = [(name, each.info) for kind in kinds for name, each in kind.items()]
    fields = found.get(_PREFIX + "fields__") or {}
    return [*declared, *((name, field.asdict()) for name, field in fields.items())]


def reduce_validated(value: Any) -> Any:
    """`validate_call`'s wrapper holds all its module's variables, so a copy is built afresh.

    That waits for its first call, by when the function has arrived whole. None for other values.
    """
    if not _is(value, "ValidateCallWrapper"):
        return None
    config = {**value.config_wrapper.config_dict, "defer_build": True}
    return type(value), (value.function, config, value.validate_return, None)


def compiled_from(value: Any) -> Any:
    """What an adapter or such a wrapper was made from. None for other values."""
    return (value._type, value._config) if _is(value, "TypeAdapter") else reduce_validated(value)


def lost_from(dump: Any, model: Any) -> str | None:
    """The path of an attribute that would differ in a model that is rebuilt from `dump`.

    A dump has no private attributes or excluded fields, and its keys may not be the ones that
    validation reads. One that fails validation is left for its reader to accept or refuse.
    """
    try:
        rebuilt = type(model).model_validate(dump)
    except ValueError:
        return None
    path = _first_difference(model, rebuilt)
    return None if path is None else type(model).__name__ + path


def _first_difference(old: Any, new: Any) -> str | None:
    if old is new:
        return None
    if (parts := _parts(old)) is None:
        equal = old == new
        return None if (equal.all() if hasattr(equal, "all") else equal) else ""
    others = _parts(new) or {}
    for key, part in parts.items():
        if (rest := _first_difference(part, others[key]) if key in others else "") is not None:
            return (f"[{key!r}]" if isinstance(old, Collection) else f".{key}") + rest
    return None


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """A model's or a dataclass's attributes, or a container's items. None for other values."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if hasattr(type(value), "model_dump"):
        fields = {name: getattr(value, name) for name in type(value).model_fields}
        return fields | (value.model_extra or {}) | (value.__pydantic_private__ or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _is(value: object, name: str) -> bool:
    return type(value).__name__ == name and type(value).__module__.startswith("pydantic.")


def is_derived(name: str) -> bool:
    return name.startswith(_PREFIX) or name == "__signature__"
