"""Packing the user's functions for their worker, which cannot read the user's files."""

import ast
import inspect
import linecache
import sys
import threading
import typing
from collections.abc import Callable, Mapping
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from pulsing_kernel.protocol.errors import Unsendable
from pulsing_kernel.sandbox import places
from pulsing_kernel.shm.arrays import Span
from pulsing_kernel.transport import captures
from pulsing_kernel.transport.pickling import Pickler
from pulsing_kernel.worker_protocol.payload import Payload, pack

_registering = threading.Lock()


class _Pickler(Pickler):
    @staticmethod
    def reduce_array(obj: Any, defer: Callable[[Any], object]) -> Any:
        """An actor would get all the memory that a strided view spans."""
        return NotImplemented

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        if type(obj) is CodeType:  # an actor could read a script's lines for its tracebacks
            return reduced[0], (reduced[1][0], linecache.getlines(obj.co_filename))
        return reduced


def of_function(name: str, function: Callable[..., Any]) -> Payload:
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise TypeError(f"a tool is a function or a method, not {function!r}")
    hints = typing.get_type_hints(function, include_extras=True)
    return _pack(name, ("function", name, function, hints))


def of_cell(filename: str, source: str, namespace: Mapping[str, Any]) -> tuple[list[str], Payload]:
    """The names of its public functions, and its text with the variables that it reads."""
    tree = ast.parse(source, filename)
    definitions = (n for n in tree.body if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
    names = list({node.name: None for node in definitions if not node.name.startswith("_")})
    code = compile(tree, filename, "exec")
    own = {node.name for node in tree.body if hasattr(node, "name")}
    variables = {n: namespace[n] for n in captures.globals_read(code) - own if n in namespace}
    return names, _pack("the cell", ("cell", filename, source, names, variables))


def _pack(what: str, lesson: tuple[Any, ...]) -> Payload:
    pickler = _Pickler()
    with _registering:
        local = _local_modules()
        for module in local:
            cloudpickle.register_pickle_by_value(module)
        try:
            data = pickler.dumps(lesson)
        except Exception as error:
            raise Unsendable(f"{what} uses something that cannot be sent: {error}") from None
        finally:
            for module in local:
                cloudpickle.unregister_pickle_by_value(module)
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
