"""The entry points of Forge's three kinds of worker."""

import errno
import fcntl
import inspect
import os
import pickle
import signal
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from pulsing_kernel.forge import signatures
from pulsing_kernel.forge.inside import interpreter, text
from pulsing_kernel.forge.inside.files import Files
from pulsing_kernel.forge.inside.search import Search
from pulsing_kernel.forge.inside.shell import Shell
from pulsing_kernel.forge.inside.workspace import Workspace
from pulsing_kernel.forge.result import MOST_CHARACTERS, ToolError, ToolResult, shorten, valid
from pulsing_kernel.protocol import hints
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.sandbox.spec import file_size_limit
from pulsing_kernel.transport.sources import remember_source
from pulsing_kernel.worker_protocol import frames, messages, sdk
from pulsing_kernel.worker_protocol.payload import Payload, pack

EDITING = ("Write", "Edit", "apply_patch")


def pooled_tools(workspace: Workspace) -> dict[str, Callable[..., Any]]:
    groups = Files(workspace), Search(workspace), Shell(workspace)
    return {n: getattr(g, n) for g in groups for n in vars(type(g)) if not n.startswith("_")}


def pool(hello: messages.Hello) -> sdk.Offer:
    """The file tools and Bash. `preview` gives the diff of an edit without making it."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)  # a write that fails can then be undone
    workspace = Workspace(*hello.setup)
    tools = pooled_tools(workspace)

    def run(name: str, arguments: Any, preview: bool = False) -> ToolResult:
        checked = signatures.checker(tools[name])(arguments)
        if name not in EDITING:
            return tools[name](**checked)  # type: ignore[no-any-return]
        root = os.open(workspace.root, os.O_RDONLY)
        try:
            fcntl.flock(root, fcntl.LOCK_EX)  # two workers must not edit from the same old text
            changes = tools[name](**checked)
            if not preview:
                text.commit(changes, workspace.writable)
        finally:
            os.close(root)
        done = [
            f"{'Deleted' if not c.new else 'Updated' if c.old else 'Created'} {c.name}"
            for c in changes
        ]
        about = {
            "files": [c.name for c in changes],
            "diff": shorten("".join(c.diff() for c in changes)),
        }
        return ToolResult("\n".join(done) or "Nothing changed.", structured=about)

    operations = {name: partial(_guarded, run, name) for name in tools}
    return sdk.Offer(operations | {"preview": lambda body: _guarded(run, body[0], body[1], True)})


def python(hello: messages.Hello) -> sdk.Offer:
    tool = interpreter.Interpreter().python
    check = signatures.checker(tool)

    def run(arguments: Any) -> object:
        result = tool(**check(arguments))
        try:
            return _sendable(result)
        except ServiceError:  # its repr has to do
            result.structured = {"cell": result.structured.get("cell")}
            return result

    return sdk.Offer({"python": partial(_guarded, run)})


def functions(hello: messages.Hello) -> sdk.Offer:
    """The user's own tools. They are the operations that `define` adds, after a colon."""

    def define(buffers: list[Any]) -> list[signatures.Json]:
        found = _unpickle(*pickle.loads(buffers[0], buffers=buffers[1:]))
        try:
            for function in found.values():
                hints.assign(hints.of_records(hints.of_parameters(function).values()))
            described = [signatures.describe(function, name) for name, function in found.items()]
        except TypeError as error:
            raise ServiceError(Code.INVALID_ARGUMENT, str(error)) from None
        for name, function in found.items():
            run = partial(_call_function, function, signatures.checker(function))
            operations[f":{name}"] = partial(_guarded, run)
        return described

    operations: dict[str, Callable[[Any], Any]] = {"define": define}
    return sdk.Offer(operations)


def _unpickle(kind: str, annotations: dict[Any, hints.Hints], *parts: Any) -> dict[str, Any]:
    hints.assign(annotations)
    if kind == "function":
        name, function = parts
        return {name: function}
    filename, source, names, variables = parts
    cell = sys.modules[filename] = types.ModuleType(filename)
    vars(cell).update(variables)
    remember_source(filename, source.splitlines(keepends=True))
    exec(compile(source, filename, "exec"), vars(cell))
    return {name: getattr(cell, name) for name in names}


def _call_function(function: Callable[..., Any], check: Callable[[Any], Any], body: Any) -> object:
    arguments = check(body)
    try:
        value = function(**arguments)
        if type(value) is types.CoroutineType:
            value = sdk.complete(value)
        elif inspect.isgenerator(value):
            value = _stream(value)
    except (Exception, SystemExit) as error:
        return ToolResult(interpreter.report(error), True)
    if type(value) is ToolResult:
        return value
    if type(value) is str:
        return ToolResult(shorten(value), structured=value)
    if type(value) is int or value is None:
        return ToolResult("" if value is None else str(value), structured=value)
    try:
        if hasattr(type(value), "model_dump"):
            value = value.model_dump(mode="json")
        content = msgspec.json.encode(value, enc_hook=_as_text).decode()
        return _sendable(ToolResult(shorten(content), structured=value))
    except ServiceError, TypeError, ValueError:  # it is not data, or is too much of it
        return ToolResult(valid(shorten(repr(value))))


def _stream(chunks: Any) -> Any:
    while True:
        try:
            sdk.output(str(next(chunks)))
        except StopIteration as end:
            return end.value


def _as_text(value: Any) -> Any:
    small = getattr(value, "size", MOST_CHARACTERS) in range(1000)
    return value.tolist() if small and hasattr(value, "tolist") else str(value)


def _sendable(result: ToolResult) -> Payload:
    """Raises ServiceError if it is beyond JSON and arrays, or over a frame's budgets."""
    payload = pack(result, lend=False)
    frames.encode(messages.Result(1 << 53, payload.value, payload.arrays))
    return payload


def _guarded(run: Callable[..., object], *args: Any) -> object:
    try:
        return run(*args)
    except ToolError as error:
        return ToolResult(valid(shorten(str(error))), True)
    except (OSError, ValueError) as error:
        too_large = getattr(error, "errno", None) == errno.EFBIG
        return ToolResult(valid(f"{error}{f': over {file_size_limit()}' * too_large}."), True)
