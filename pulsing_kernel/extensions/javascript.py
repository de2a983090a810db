"""Reading a JavaScript extension's interface, from its JSDoc comments, without running it."""

import ast
import json
import os
import re
import shutil
import subprocess
from typing import Any

from pulsing_kernel.extensions.annotations import Field, Types
from pulsing_kernel.extensions.schemas import schema_of
from pulsing_kernel.extensions.sources import Invalid, at_line
from pulsing_kernel.protocol.generations import HOOKS, Interface, Signature

_SDK = os.path.join(os.path.dirname(os.path.abspath(__file__)), "inside.mjs")
_PIECE = re.compile(
    r"^[ \t]*/\*\*(?P<doc>.*?)(?:\*/|\Z)\s*|^export +(?:async +)?function +(?P<name>\w+) *\(",
    re.M | re.S,
)
_TAG = re.compile(
    r"@(param|property|returns?) +\{([^\n]{1,500}?)\} *(\[\w+(?:=[^\n]{0,500}?)?\](?!\S)|\w*)"
)
_NAMES = {
    "number": "float",
    "integer": "int",
    "string": "str",
    "boolean": "bool",
    "any": "Any",
    "null": "None",
    "void": "None",
    "undefined": "None",
    "Array": "list",
    "Promise": "Final",
    "Object": "dict",
    "object": "dict",
    "Record": "dict",
}


def program() -> dict[str, Any]:
    node = _node()
    return {"argv": [node, _SDK], "read": [node, *_libraries(node)]}


def parse(source: str) -> tuple[Interface, Any]:
    """The interface, and the type of its settings if it has any."""
    _check_syntax(source)
    types, interface, settings = Types(ast.Module([], [])), Interface(arrays=False), None
    doc, end, line = "", 0, 1
    for piece in _PIECE.finditer(source):
        doc = doc if piece.start() == end else ""
        line += source.count("\n", end, piece.start())
        with at_line(line):
            if (name := piece["name"]) is None:
                doc = piece["doc"]
                if re.search(r"@typedef +(\{\w+\} +)?Settings\b", doc):
                    fields = _fields(doc, "property", line)
                    settings = types.struct("Settings", fields, forbid_unknown_fields=True)
            elif name in HOOKS or name.startswith("test_"):
                (interface.hooks if name in HOOKS else interface.tests).append(name)
            elif not name.startswith("_") and _TAG.search(doc):
                head = source[piece.end() : piece.end() + 2000]
                interface.operations.append(_signature(name, doc, head, types, line))
        doc = doc if name is None else ""
        line, end = line + piece[0].count("\n"), piece.end()
    return interface, settings


def _signature(name: str, doc: str, head: str, types: Types, line: int) -> Signature:
    fields = _fields(doc, "param", line)
    bare = re.sub(r""""[^"]*"|'[^']*'|`[^`]*`""", "", head).partition(")")[0]
    written = iter(re.findall(r"(?:^|,)\s*(\w+)", bare))
    if not all(field.name in written for field in fields):  # arguments are passed by position
        raise ValueError(f"the @param tags of {name} must name its parameters, in their order")
    returns = [kind for tag, kind, _ in _TAG.findall(doc) if tag.startswith("return")]
    return Signature(
        name,
        schema_of(types.struct(name, fields, forbid_unknown_fields=True)),
        schema_of(types.of(_annotation(returns[0], line) if returns else None)),
        " ".join(doc.partition("@")[0].replace("*", " ").split()),
        line,
    )


def _fields(doc: str, wanted: str, line: int) -> list[Field]:
    fields = []
    for tag, kind, declaration in _TAG.findall(doc):
        if tag == wanted:
            name, _, text = declaration.removeprefix("[").removesuffix("]").partition("=")
            default = ast.Name("optional") if declaration.startswith("[") else None
            given = ast.Constant(json.loads(text)) if text and tag == "property" else None
            fields.append(Field(name, _annotation(kind, line), given or default))
    return fields


def _annotation(kind: str, line: int) -> ast.expr:
    """A JSDoc type, as Python would write it."""
    text = re.sub(r"\?(\w+)", r"(\1|null)", kind.replace("*", "any").replace(".<", "<"))
    text = re.sub(
        r""""[^"]*"|'[^']*'|\w+""",
        lambda word: f"Literal<{word[0]}>" if word[0][0] in "\"'" else _NAMES.get(word[0], word[0]),
        text.replace("[]", "[()]"),
    )

    class Lists(ast.NodeTransformer):
        def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
            self.generic_visit(node)
            if isinstance(node.slice, ast.Tuple) and not node.slice.elts:
                node.value, node.slice = ast.copy_location(ast.Name("list"), node), node.value
            return node

    tree = ast.parse(text.strip().translate(str.maketrans("<>", "[]")), mode="eval")
    annotation: ast.expr = ast.increment_lineno(Lists().visit(tree), line - 1).body
    return annotation


def _check_syntax(source: str) -> None:
    command = _node(), "--check", "--input-type=module"
    done = subprocess.run(
        command, input=source, env={}, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        line = re.match(r"\[stdin\]:(\d+)", done.stderr)
        errors = re.findall(r"^\w*Error: .*", done.stderr, re.M) or ["Node.js cannot parse it"]
        raise Invalid(errors[-1], int(line[1]) if line else None)


def _node() -> str:
    if (found := shutil.which("node")) is None:
        raise FileNotFoundError("a JavaScript extension needs Node.js 26 or later on PATH")
    return os.path.realpath(found)


def _libraries(node: str) -> list[str]:
    """A conda build keeps them beside its program."""
    folder = os.path.join(os.path.dirname(os.path.dirname(node)), "lib")
    return [folder] if os.path.isdir(folder) else []
