"""The types that annotations name, worked out from the syntax tree. Nothing is evaluated."""

import ast
import datetime
import decimal
import uuid
from collections.abc import Iterable
from typing import Annotated, Any, Literal, NamedTuple, Optional, Union

import msgspec

from pulsing_kernel.extensions.schemas import ARRAY_TYPES
from pulsing_kernel.extensions.sources import Invalid

MOST_PARTS = 20_000  # in all of a file's annotations, with aliases written out

_PART_CHARACTERS = 64  # of a constant or a name, that count as a further part

_SCALARS = int, float, str, bool, bytes, uuid.UUID, decimal.Decimal
_TIMES = datetime.datetime, datetime.date, datetime.time, datetime.timedelta
_PLAIN: dict[str, Any] = {kind.__name__: kind for kind in _SCALARS + _TIMES}
_PLAIN |= {"Any": Any, "object": Any, "NDArray": ARRAY_TYPES["ndarray"], **ARRAY_TYPES}
_GENERIC: dict[str, Any] = {
    **dict.fromkeys(["list", "List", "Sequence", "MutableSequence", "Collection"], list),
    **dict.fromkeys(["set", "Set", "frozenset", "FrozenSet"], set),
    **dict.fromkeys(["dict", "Dict", "Mapping", "MutableMapping"], dict),
    **dict.fromkeys(["tuple", "Tuple"], tuple),
    "Optional": Optional,
    "Union": Union,
}
_RECORDS = {"dataclass", "TypedDict", "Struct", "BaseModel"}


class Field(NamedTuple):
    name: str
    annotation: ast.expr | None
    default: ast.expr | None


class Types:
    """The types of one module: built-in ones, arrays, and its own aliases and records."""

    def __init__(self, module: ast.Module) -> None:
        self._imported: dict[str, str] = {}
        self._defined: dict[str, ast.expr | ast.ClassDef] = {}
        self._opened: list[str] = []
        self._parts = 0
        for node in module.body:
            match node:
                case ast.ImportFrom(names=names):
                    self._imported |= {name.asname: name.name for name in names if name.asname}
                case ast.ClassDef(name=name):
                    self._defined[name] = node
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                    | ast.TypeAlias(name=ast.Name(id=name), value=value)
                ):
                    self._defined[name] = value

    def struct(self, name: str, fields: Iterable[Field], **options: Any) -> Any:
        declared = [(f.name, self.of(f.annotation), self._default(f.default)) for f in fields]
        self._count(sum(len(field[0]) for field in declared) // _PART_CHARACTERS)
        return msgspec.defstruct(name, declared, kw_only=True, **options)

    def of(self, node: ast.expr | None) -> Any:
        self._count(1)
        match node:
            case None:
                return Any
            case ast.Constant(value=None):
                return type(None)
            case ast.Constant(value=str(text)):
                quoted = ast.parse(text.strip(), mode="eval")
                return self.of(ast.increment_lineno(quoted, node.lineno - 1).body)
            case ast.BinOp(op=ast.BitOr()):
                sides = [side for side in (node.left, node.right) if not self._is_sentinel(side)]
                return Union[tuple(map(self.of, sides))]  # noqa: UP007
            case ast.Name(id=name) if name in self._defined:
                return self._own(name)
            case ast.Name() | ast.Attribute() if (name := self._name(node)) in _PLAIN | _GENERIC:
                return _PLAIN.get(name) or _GENERIC[name]
            case ast.Subscript(slice=inner):
                return self._applied(node, inner.elts if isinstance(inner, ast.Tuple) else [inner])
        raise _unfit(node)

    def _is_sentinel(self, node: ast.expr) -> bool:
        """It can be a parameter's default, but no caller can send it."""
        value = self._defined.get(node.id) if isinstance(node, ast.Name) else None
        return isinstance(value, ast.Call) and self._name(value).lower() == "sentinel"

    def _count(self, parts: int) -> None:
        self._parts += parts
        if self._parts > MOST_PARTS:
            raise Invalid(f"the annotations have more than {MOST_PARTS:,} parts")

    def _constant(self, node: ast.expr) -> Any:
        value = ast.literal_eval(node)
        self._count(1 + len(repr(value)) // _PART_CHARACTERS)
        return value

    def _name(self, node: ast.expr) -> str:
        match node:
            case ast.Name(id=name):
                return self._imported.get(name, name)
            case ast.Attribute(attr=name):
                return name
            case ast.Call(func=inner) | ast.Subscript(value=inner):
                return self._name(inner)
        return ""

    def _applied(self, node: ast.Subscript, arguments: list[ast.expr]) -> Any:
        name = self._name(node)
        if name in ("NDArray", "ndarray"):
            return _PLAIN[name]
        if name == "Literal":
            return Literal[tuple(map(self._constant, arguments))]
        if name in ("Annotated", "Required", "NotRequired", "Final"):
            kind = self.of(arguments[0])
            for note in arguments[1:]:
                if isinstance(note, ast.Call) and self._name(note) == "Meta":
                    bounds = {str(k.arg): self._constant(k.value) for k in note.keywords}
                    kind = Annotated[kind, msgspec.Meta(**bounds)]
            return kind
        if name not in _GENERIC:
            raise _unfit(node)
        kinds = [... if getattr(a, "value", None) is ... else self.of(a) for a in arguments]
        return _GENERIC[name][kinds[0] if len(kinds) == 1 else tuple(kinds)]

    def _own(self, name: str) -> Any:
        if name in self._opened:  # it contains itself
            return Any
        self._opened.append(name)
        definition = self._defined[name]
        kind = (
            self._cls(definition) if isinstance(definition, ast.ClassDef) else self.of(definition)
        )
        self._opened.pop()
        return kind

    def _cls(self, node: ast.ClassDef) -> Any:
        marks = {self._name(mark) for mark in node.bases + node.decorator_list}
        if marks & {"Enum", "IntEnum", "StrEnum"}:
            values = [member.value for member in node.body if isinstance(member, ast.Assign)]
            return Literal[tuple(map(self._constant, values))]
        if "NamedTuple" in marks:
            return _GENERIC["tuple"][
                tuple(self.of(field.annotation) for field in self.fields(node))
            ]
        if not marks & _RECORDS and not marks & set(self._defined):
            kinds = "a dataclass, a TypedDict or a Pydantic model"
            raise Invalid(f"{node.name} must be {kinds} to travel", node.lineno)
        return self.struct(f"{node.name}{self._parts}", self.fields(node))

    def fields(self, node: ast.ClassDef, below: tuple[str, ...] = ()) -> list[Field]:
        """The annotated attributes of a class, its bases' first."""
        found: dict[str, Field] = {}
        for name in {self._name(base): None for base in node.bases}:
            if isinstance(base := self._defined.get(name), ast.ClassDef) and name not in below:
                self._count(1)
                found |= {field.name: field for field in self.fields(base, (*below, name))}
        partial = any(k.arg == "total" and not ast.literal_eval(k.value) for k in node.keywords)
        for member in node.body:
            if isinstance(member, ast.AnnAssign) and isinstance(member.target, ast.Name):
                wrapper = self._name(member.annotation)
                optional = wrapper == "NotRequired" or (partial and wrapper != "Required")
                default = member.annotation if optional else member.value
                field = Field(member.target.id, member.annotation, default)
                if isinstance(default, ast.Call) and self._name(default) == "Field":
                    field = self._of_pydantic(field, default)
                if wrapper != "ClassVar" and not (default and self._name(default) == "PrivateAttr"):
                    found[member.target.id] = field
        return list(found.values())

    def _of_pydantic(self, field: Field, call: ast.Call) -> Field:
        """`Field(...)` may rename a field, and gives it a default only if it says so."""
        given = dict(zip(["default"], call.args, strict=False))
        given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
        default = given.get("default") or given.get("default_factory")
        name = self._constant(given["alias"]) if "alias" in given else field.name
        is_required = isinstance(default, ast.Constant) and default.value is ...
        return Field(name, field.annotation, None if is_required else default)

    def _default(self, node: ast.expr | None) -> Any:
        """A default that is not a simple constant makes its field optional, and no more."""
        if node is None:
            return msgspec.NODEFAULT
        if isinstance(node, ast.Constant) and isinstance(node.value, str | int | float | None):
            return self._constant(node)
        return msgspec.field(default_factory=lambda: None)


def _unfit(node: ast.expr) -> Invalid:
    problem = f"{ast.unparse(node)} is neither JSON data nor an array"
    return Invalid(f"{problem}. If this is a helper, start its name with _.", node.lineno)
