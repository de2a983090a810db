"""Packing the user's functions for their worker, which cannot read the user's files."""

import ast
import inspect
import linecache
import marshal
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from pulsing_kernel.protocol import hints
from pulsing_kernel.protocol.errors import Unsendable
from pulsing_kernel.sandbox import places
from pulsing_kernel.shm.arrays import Span
from pulsing_kernel.transport import lazy_imports
from pulsing_kernel.transport.functions import globals_read, is_annotation
from pulsing_kernel.transport.pickling import Pickler
from pulsing_kernel.transport.sources import load_excerpt, own_file
from pulsing_kernel.worker_protocol.payload import Payload, pack

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_WITH_VALUES = "Literal", "Annotated"
_registering = threading.Lock()


class _Pickler(Pickler):
    """Sends the user's own modules by value."""

    def __init__(self) -> None:
        super().__init__()
        self._registered: list[ModuleType] = []

    def dumps(self, value: object) -> bytes:
        with _registering:
            try:
                self._register()
                data = super().dumps(value)
            finally:
                for module in self._registered:
                    cloudpickle.unregister_pickle_by_value(module)
        if self.memo.copy().keys() & {id(vars(sys.modules["__main__"])), *self.globals_ref}:
            raise ValueError("it holds globals(), which would take every variable into the sandbox")
        return data

    def _register(self) -> None:
        for module in _local_modules():
            cloudpickle.register_pickle_by_value(module)
            self._registered.append(module)

    @staticmethod
    def reduce_array(obj: Any, defer: Callable[[Any], object]) -> Any:
        """An actor would get all the memory that a strided view spans."""
        return NotImplemented

    @staticmethod
    def reduce_code(code: CodeType) -> Any:
        """Tracebacks need its own lines. The rest of its cell or file may hold a secret."""
        used = (end for _, end, _, _ in code.co_positions() if end)
        first, last = code.co_firstlineno, max(used, default=0)
        lines = linecache.getlines(code.co_filename)[first - 1 : last]
        return load_excerpt, (marshal.dumps(code), [] if is_annotation(code) else lines)

    def reducer_override(self, obj: Any) -> Any:
        if lazy_imports.is_lazy(obj) and own_file(lazy_imports.bound_name(obj).partition(".")[0]):
            module, _ = lazy_imports.statement(obj)
            with suppress(Exception):  # it stays lazy, and fails where it is used
                import_module(module)
                value = obj.resolve()
                self._register()
                return operator.getitem, ([value], 0)
        return super().reducer_override(obj)


def of_function(name: str, function: Callable[..., Any]) -> Payload:
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise TypeError(f"a tool is a function or a method, not {function!r}")
    kinds = hints.of_parameters(function)
    annotations: dict[Any, hints.Hints] = {getattr(function, "__func__", function): kinds}
    annotations |= hints.of_records(kinds.values())
    return _pack(name, ("function", annotations, name, function))


def of_cell(filename: str, source: str, namespace: Mapping[str, Any]) -> tuple[list[str], Payload]:
    """The names of its public functions, and its text with the variables that it reads."""
    tree = ast.parse(source, filename)
    definitions = (n for n in tree.body if isinstance(n, _Function))
    names = list({node.name: None for node in definitions if not node.name.startswith("_")})
    own = {node.name for node in tree.body if isinstance(node, _Function | ast.ClassDef)}
    read = set(globals_read(compile(tree, filename, "exec"))) - own
    annotated = {name for node in ast.walk(tree) for name in _in_annotations(node)} - own
    variables = {name: namespace[name] for name in read | annotated if name in namespace}
    records = hints.of_records(variables[name] for name in annotated & variables.keys())
    variables |= hints.imports_to_take(annotated - variables.keys(), {})
    return names, _pack("the cell", ("cell", records, filename, source, names, variables))


def _in_annotations(node: ast.AST) -> Iterator[str]:
    for annotation in getattr(node, "annotation", None), getattr(node, "returns", None):
        yield from _type_names(annotation) if annotation else ()


def _type_names(node: ast.AST) -> Iterator[str]:
    """In quotes too, but not in a string that is a value, as in `Literal["key"]`."""
    match node:
        case ast.Name(id=name):
            yield name
        case ast.Constant(value=str(text)):
            with suppress(SyntaxError):
                yield from _type_names(ast.parse(text.strip(), mode="eval"))
        case ast.Subscript(value=outer, slice=inner) if ast.unparse(outer).endswith(_WITH_VALUES):
            yield from _type_names(outer)
            if isinstance(inner, ast.Tuple) and ast.unparse(outer).endswith("Annotated"):
                yield from _type_names(inner.elts[0])
        case ast.Call():
            return
        case _:
            for part in ast.iter_child_nodes(node):
                yield from _type_names(part)


def _pack(what: str, lesson: tuple[Any, ...]) -> Payload:
    pickler = _Pickler()
    try:
        data = pickler.dumps(lesson)
    except Exception as error:
        raise Unsendable(f"{what} uses something that cannot be sent: {error}") from None
    buffers = (m.region.view(*m[1:]) if isinstance(m, Span) else m for m in pickler.deferred)
    return pack([np.frombuffer(buffer, np.uint8) for buffer in (data, *buffers)])


def _local_modules() -> list[ModuleType]:
    """Those that are not installed, and that nobody has registered yet."""
    libraries = [f"{prefix}/lib" for prefix in places.prefixes()]
    installed = *libraries, *places.site_folders(), places.PACKAGE
    registered = cloudpickle.list_registry_pickle_by_value()
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and module.__name__ == name and name not in registered
        if (file := vars(module).get("__file__") or "").endswith(".py")
        if not file.startswith(installed) and not name.startswith("pulsing_kernel")
    ]
