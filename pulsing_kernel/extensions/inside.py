"""What runs in a Python extension's sandbox: the only place where its text is executed."""

import ast
import dataclasses
import inspect
import linecache
import sys
import traceback
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import cache, partial, partialmethod
from importlib.machinery import PathFinder
from types import CoroutineType, ModuleType
from typing import Any, ClassVar

import msgspec

from pulsing_kernel.protocol import hints
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.generations import AS_JSON, EXPORT, IMPORT, TEST
from pulsing_kernel.protocol.signatures import body_type, build, parameters
from pulsing_kernel.transport import pydantic_models
from pulsing_kernel.worker_protocol import sdk
from pulsing_kernel.worker_protocol.messages import Hello
from pulsing_kernel.worker_protocol.payload import dump_model
from pulsing_kernel.worker_protocol.sdk import Offer

_SMALL_STATE_BYTES = 16 << 10
_LARGE_STATE_BYTES = 11 << 20
Handler = Callable[[Any], Any]


def load(hello: Hello) -> Offer:
    setup = hello.setup
    if setup["isolated"]:
        _leave_host_environment()
    names = _run(_execute, f"<{hello.service}>", setup["source"], setup["settings"])
    for value in list(names.values()):
        if isinstance(value, type) and value.__module__ == "extension":
            _keep_defaults(value)
    offered: dict[str, Handler] = {
        name: _run(_operation, names[name])
        for name in setup["operations"]
        if callable(names.get(name))
    }
    offered[AS_JSON] = lambda request: _plain(offered[request[0]](request[1]))
    offered[TEST] = lambda body: _run(names[body["name"]]) is not False
    if export := names.get("export_state"):
        offered[EXPORT] = lambda _: _run(_freeze, _run(export))
    if restore := names.get("import_state"):
        offered[IMPORT] = lambda frozen: _run(restore, _run(_thaw, frozen, restore)) and None
    return Offer(offered, partial(_run, names["health"]) if callable(names.get("health")) else None)


def _leave_host_environment() -> None:
    """It sees its locked packages, which come first on the path, and the standard library."""
    own = sys.path[:1]
    sys.path[1:] = [
        p for p in sys.path[1:] if p.startswith(sys.base_prefix) and "-packages" not in p
    ]
    packages = {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names
    shadowed = {name for name in packages if PathFinder.find_spec(name, own)} - {"pulsing_kernel"}
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        del sys.modules[name]


def _execute(file: str, source: str, given: dict[str, Any]) -> dict[str, Any]:
    """`settings` exists from the line after `class Settings`."""
    module = sys.modules["extension"] = ModuleType("extension")
    names = vars(module)
    linecache.cache[file] = len(source), None, [f"{line}\n" for line in source.split("\n")], file
    if "Settings" not in source:
        exec(compile(source, file, "exec", dont_inherit=True), names)
        return names
    tree = ast.parse(source, file)
    for index, node in reversed(list(enumerate(tree.body))):
        if isinstance(node, ast.ClassDef) and node.name == "Settings":
            tree.body.insert(index + 1, ast.parse("settings = __fill__(Settings)").body[0])
            break
    names["__fill__"] = partial(_fill, given)
    exec(compile(tree, file, "exec", dont_inherit=True), names)
    return names


def _fill(given: dict[str, Any], cls: Any) -> Any:
    """The values become the class's own, so `Settings()` and `Settings.name` have them too."""
    kinds = hints.of_fields(cls)
    hints.assign(hints.of_records(kinds.values()))
    values = {
        name: _convert(given[name], kind)
        for name, kind in kinds.items()
        if name in given and getattr(kind, "__origin__", None) is not ClassVar
    }
    if dataclasses.is_dataclass(cls):
        cls.__init__ = partialmethod(cls.__init__, **values)  # type: ignore[method-assign, misc]
    if not hasattr(cls, "__slots__"):
        for name, value in values.items():
            setattr(cls, name, value)
    return cls()


def _keep_defaults(cls: Any) -> None:
    """msgspec 0.23 leaves a dataclass's defaults on the class, and then does not encode them."""
    if not dataclasses.is_dataclass(cls) or hasattr(cls, "__slots__"):
        return
    original = getattr(cls, "__post_init__", lambda *_: None)
    defaults = [f for f in dataclasses.fields(cls) if f.default is not dataclasses.MISSING]

    def complete(self: Any, *args: Any) -> None:
        for field in defaults:
            vars(self).setdefault(field.name, getattr(self, field.name))
        original(self, *args)

    setattr(cls, "__post_init__", complete)  # noqa: B010


def _operation(function: Callable[..., Any]) -> Handler:
    declared = inspect.unwrap(function)
    returns = hints.of_result(declared)
    hints.assign(hints.of_records([*hints.of_parameters(declared).values(), returns]))
    takes = body_type(declared, False)

    def handle(body: Any) -> Any:
        try:
            arguments = msgspec.structs.asdict(_convert(body, takes))
        except msgspec.ValidationError as error:
            raise ServiceError(Code.INVALID_ARGUMENT, str(error)) from None
        result = _run(function, **arguments)
        if type(result) is returns or returns is Any:
            return result
        try:
            try:
                return _convert(result, returns)
            except msgspec.ValidationError:  # it may hold NumPy's numbers
                return _convert(_plain(result), returns)
        except (msgspec.ValidationError, TypeError) as error:
            problem = f"the result of {declared.__name__} does not match its annotation: {error}"
            raise ServiceError(Code.INTERNAL, problem) from None

    return handle


def _run(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A failure is logged and reported with the extension's frames, and none of ours."""
    try:
        result = function(*args, **kwargs)
        return sdk.complete(result, _context()) if type(result) is CoroutineType else result
    except ServiceError:
        raise
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename != __file__]
        text = "".join(report.format())
        print(text, end="", file=sys.__stderr__)
        raise ServiceError(Code.INTERNAL, text.rstrip()) from None


@cache
def _context() -> Context:
    """Async operations share it, so a context variable that one sets lasts for the next."""
    return copy_context()


def _convert(value: Any, kind: Any) -> Any:
    return msgspec.convert(value, kind, dec_hook=build, str_keys=True)


def _plain(value: Any) -> Any:
    def as_list(item: Any) -> Any:
        if hasattr(item, "model_dump"):
            return dump_model(item)
        if not hasattr(item, "tolist"):
            raise TypeError(f"a {type(item).__name__} is neither JSON data nor an array")
        return item.tolist()

    return msgspec.to_builtins(value, enc_hook=as_list, str_keys=True)


def _freeze(state: Any) -> dict[str, Any]:
    """JSON where that loses nothing. MessagePack keeps int keys and bytes, at any size."""
    arrays: list[Any] = []

    def set_aside(item: Any) -> Any:
        if hasattr(item, "model_dump"):
            if lost := pydantic_models.lost_from(dump := dump_model(item), item):
                raise TypeError(f"{lost} would be lost, since the model's dump does not restore it")
            return dump
        if not hasattr(item, "__array__"):
            raise TypeError(f"state is data or arrays, not a {type(item).__name__}")
        if item.ndim == 0:
            return item.item()
        arrays.append(item)
        return msgspec.msgpack.Ext(0, b"%d" % (len(arrays) - 1))

    packed: Any = msgspec.msgpack.encode(state, enc_hook=set_aside)
    small = len(packed) <= _SMALL_STATE_BYTES and not arrays
    if small and _is_json(plain := msgspec.msgpack.decode(packed)):
        return {"json": plain}
    if len(packed) > _LARGE_STATE_BYTES:  # it goes beside the frame, as an array
        import numpy

        packed = numpy.frombuffer(packed, "u1")
    return {"msgpack": packed, "arrays": arrays}


def _is_json(value: Any) -> bool:
    try:
        return bool(msgspec.json.decode(msgspec.json.encode(value)) == value)
    except TypeError:
        return False


def _thaw(frozen: dict[str, Any], restore: Callable[[Any], object]) -> Any:
    """As the annotation of `import_state` asks."""
    if "json" in frozen:
        state = frozen["json"]
    else:
        packed = frozen["msgpack"]
        packed = msgspec.convert(packed, bytes) if isinstance(packed, str) else packed
        state = msgspec.msgpack.decode(
            packed, ext_hook=lambda _, n: frozen["arrays"][int(bytes(n))]
        )
    kind = hints.of_parameters(restore).get(parameters(restore)[0].name, Any)
    hints.assign(hints.of_records([kind]))
    return msgspec.convert(state, kind, dec_hook=build)
