"""What the root enforces for every request, shown with a service made for the purpose."""

import asyncio
import json
import time
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulsing_kernel.node.core import audit, root
from pulsing_kernel.node.core.context import Caller, LongWork
from pulsing_kernel.node.core.directory import Directory
from pulsing_kernel.node.core.service import Health, State
from pulsing_kernel.protocol import core
from pulsing_kernel.protocol.errors import Code
from pulsing_kernel.protocol.manifest import Access, Exposure, Manifest, Operation

OWNER = Caller.local(1)
READER, OPERATOR, ADMIN = (Caller(access.value, access, None) for access in Access)
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
OPERATIONS = (
    Operation("context", schema={}, while_draining=True),
    Operation("echo", schema={}, max_request_bytes=1000, max_reply_bytes=100),
    Operation("change", access=Access.OPERATE),
    Operation("govern", access=Access.ADMIN),
    Operation("private", local_only=True),
    Operation("hang", max_concurrency=2, timeout_secs=60),
    Operation("dawdle", timeout_secs=0.01),
    Operation("crash"),
    Operation("work", access=Access.OPERATE, returns_handle=True),
    Operation("undeclared_work"),
)


class Probe:
    def __init__(self):
        self.cancelled = asyncio.Event()

    async def start(self): ...

    async def stop(self): ...

    async def health(self):
        return Health()

    async def hang(self):
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()

    def handle(self, operation, body, context):
        if operation == "crash":
            raise OSError("a secret detail")
        if operation in ("hang", "dawdle"):
            return self.hang()
        if operation.endswith("work"):
            return LongWork(self.hang)
        return {"context": context.describe(), "echo": body}.get(operation, {})


def header(operation, namespace="probe", **changes):
    return {
        "protocol": "pulsing.system",
        "protocol_version": "1.0",
        "request_id": str(uuid.uuid4()),
        "target": {"namespace": namespace, "major": 1},
        "operation": operation,
        "content_type": "application/json",
        **changes,
    }


class Node:
    def __init__(self, runner):
        self.run, self.loop = runner.run, runner.get_loop()
        self.directory, self.probe = Directory(), Probe()
        self.root = root.Root(self.directory)
        exposed = Exposure.AUTHENTICATED_REMOTE
        self.directory.register(Manifest("probe@1", OPERATIONS, exposure=exposed), self.probe)
        self.directory.register(Manifest("local@1", OPERATIONS, dependencies=("probe@1",)), Probe())
        for manifest in core.MANIFESTS:
            self.directory.register(manifest, Probe())
        self.run(self.directory.boot())

    def send(self, frames, caller=OWNER):
        reply = self.loop.create_future()
        self.loop.call_soon(self.root.receive, frames, caller, reply.set_result)
        return reply

    def start(self, operation, body=b"", caller=OWNER, **fields):
        return self.send([json.dumps(header(operation, **fields)).encode(), body], caller)

    def finish(self, reply):
        return [json.loads(frame) for frame in self.loop.run_until_complete(reply)]

    def ask(self, *args, **fields):
        return self.finish(self.start(*args, **fields))

    def code(self, *args, **fields):
        return (self.ask(*args, **fields)[0]["error"] or {"code": "OK"})["code"]


@pytest.fixture
def node():
    with asyncio.Runner() as runner:
        yield Node(runner)


def test_a_reply_repeats_the_id_and_gives_the_version(node):
    request_id = str(uuid.uuid4())
    head, body = node.ask("echo", b'{"a": 1}', request_id=request_id)
    assert (head["request_id"], head["version"], body) == (request_id, "1.0", {"a": 1})
    assert head["content_type"] == "application/json"


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"protocol": "other"}, "INVALID_ARGUMENT"),
        ({"protocol_version": "2.0"}, "INVALID_ARGUMENT"),
        ({"protocol_version": "1.7"}, "OK"),
        ({"request_id": "seven"}, "INVALID_ARGUMENT"),
        ({"target": "probe@1"}, "INVALID_ARGUMENT"),
        ({"principal": "Admin"}, "INVALID_ARGUMENT"),
        ({"content_type": "application/x-pickle"}, "INVALID_ARGUMENT"),
        ({"body": b"[1]"}, "INVALID_ARGUMENT"),
        ({"body": b"\xff"}, "INVALID_ARGUMENT"),
        ({"namespace": "nothing"}, "NOT_FOUND"),
        ({"target": {"namespace": "probe", "major": 2}}, "NOT_FOUND"),
        ({"operation": "nothing"}, "NOT_FOUND"),
        ({"deadline_unix_ms": 1}, "DEADLINE_EXCEEDED"),
        ({"operation": "dawdle"}, "DEADLINE_EXCEEDED"),
        ({"body": json.dumps({"a": "x" * 1000}).encode()}, "RESOURCE_EXHAUSTED"),
        ({"body": json.dumps({"a": "x" * 100}).encode()}, "RESOURCE_EXHAUSTED"),
        ({"operation": "context", "body": b'{"a":' * 65 + b"1" + b"}" * 65}, "RESOURCE_EXHAUSTED"),
        ({"operation": "context", "body": b'{"a":' * 64 + b"1" + b"}" * 64}, "OK"),
        ({"operation": "context", "body": b"[" * 60_000}, "RESOURCE_EXHAUSTED"),
        ({"tracestate": "x" * 70_000}, "RESOURCE_EXHAUSTED"),
        ({"operation": "undeclared_work"}, "INTERNAL"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_each_fault_has_its_code(node, fields, code):
    assert node.code(**{"operation": "echo", **fields}) == code


@pytest.mark.parametrize(
    ("caller", "allowed"),
    [
        (Caller("revoked", None, None), []),
        (READER, ["echo"]),
        (OPERATOR, ["echo", "change"]),
        (ADMIN, ["echo", "change", "govern"]),
        (OWNER, ["echo", "change", "govern", "private"]),
    ],
)
def test_access_and_exposure_are_enforced_for_each_operation(node, caller, allowed):
    for operation in ("echo", "change", "govern", "private"):
        expected = "OK" if operation in allowed else "PERMISSION_DENIED"
        assert node.code(operation, caller=caller) == expected
    expected = "OK" if caller is OWNER else "PERMISSION_DENIED"
    assert node.code("echo", caller=caller, namespace="local") == expected


def test_a_handler_gets_its_context_from_the_transport_and_the_header(node):
    deadline = int(time.time() * 1000) + 5000
    claim = b'{"principal": "local:1", "access": "Admin"}'
    fields = {"traceparent": TRACE, "tracestate": "a=b", "deadline_unix_ms": deadline}
    head, context = node.ask("context", claim, READER, **fields)
    assert (context["principal"], context["origin"], context["access"]) == (
        "Read",
        "remote",
        "Read",
    )
    assert abs(context["deadline_unix_ms"] - deadline) <= 1
    assert (context["request_id"], context["tracestate"]) == (head["request_id"], "a=b")
    assert context["traceparent"] == head["traceparent"] != TRACE
    assert head["traceparent"][:36] == TRACE[:36]
    assert node.ask("context", traceparent="nonsense")[1]["traceparent"].startswith("00-")


def test_an_internal_error_gives_a_trace_id_and_no_detail(node, capsys):
    error = node.ask("crash", traceparent=TRACE)[0]["error"]
    assert (error["code"], error["trace_id"]) == ("INTERNAL", TRACE[3:35])
    assert "secret" not in error["message"]
    assert "secret" in (log := capsys.readouterr().err) and TRACE[3:35] in log


def test_a_deadline_cancels_the_handler_and_frees_its_place(node):
    soon = int(time.time() * 1000) + 200
    first, second = node.start("hang", deadline_unix_ms=soon), node.start("hang")
    assert node.code("hang") == "RESOURCE_EXHAUSTED"
    assert node.code("echo") == "OK"
    assert node.finish(first)[0]["error"]["code"] == "DEADLINE_EXCEEDED"
    node.run(node.probe.cancelled.wait())
    third = node.start("hang")
    assert node.code("echo") == "OK"
    assert not second.done() and not third.done()


def test_stopping_closes_admission_and_then_cancels(node):
    waiting = node.start("hang")
    assert node.code("echo") == "OK"
    stopping = node.loop.create_task(node.directory.get("probe@1").stop(0.1))
    assert node.code("echo") == node.code("echo", namespace="local") == "UNAVAILABLE"
    assert not waiting.done()
    node.loop.run_until_complete(stopping)
    assert node.finish(waiting)[0]["error"]["code"] == "UNAVAILABLE"


def test_a_draining_node_serves_only_what_is_declared_so(node):
    node.directory.move(State.DRAINING)
    assert (node.code("context"), node.code("echo")) == ("OK", "UNAVAILABLE")


def test_only_its_starter_or_the_owner_cancels_long_work(node):
    handle = node.ask("work", caller=OPERATOR)[1]
    assert (handle["state"], handle["principal"]) == ("running", "Operate")
    cancel = node.root.operations.cancel
    with pytest.raises(Exception, match="PERMISSION_DENIED"):
        node.run(cancel(handle["operation_id"], ADMIN))
    assert node.run(cancel(handle["operation_id"], OPERATOR)).describe()["state"] == "cancelled"


def test_a_remote_flood_is_refused_and_spares_other_keys(node, monkeypatch):
    monkeypatch.setattr(root, "REMOTE_RATE", 5)
    assert {node.code("echo", caller=READER) for _ in range(50)} == {"OK", "RESOURCE_EXHAUSTED"}
    assert node.code("echo", caller=OPERATOR) == node.code("echo") == "OK"


def test_polling_does_not_push_changes_and_refusals_out_of_the_audit(node):
    head, _ = node.ask("change", caller=OPERATOR)
    node.ask("govern", b'{"password": "hunter2"}', READER)
    for _ in range(audit.ENTRIES + 10):
        node.ask("echo")
    change, refused = node.root.audit.latest(100, reads=False)
    assert change | {"timestamp": 0} == {
        "timestamp": 0,
        "principal": "Operate",
        "request_id": head["request_id"],
        "target": "probe@1",
        "operation": "change",
        "outcome": "OK",
        "trace_id": head["traceparent"][3:35],
    }
    assert refused["outcome"] == "PERMISSION_DENIED" and "hunter2" not in str(refused)
    assert len(node.root.audit.latest(10**6, reads=True)) == audit.ENTRIES + 2


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=5,
)


def altered(message, extra_keys):
    """The message as JSON, with some fields changed, and sometimes with bytes spliced in."""
    changes = st.dictionaries(st.sampled_from([*message, *extra_keys]), VALUES, max_size=2)
    texts = changes.map(lambda change: json.dumps(message | change).encode())
    splices = st.tuples(texts, st.integers(0, 200), st.binary(max_size=4))
    return texts | splices.map(lambda s: s[0][: s[1]] + s[2] + s[0][s[1] + 1 :])


def test_no_message_gets_an_internal_error_or_no_answer(node):
    good = header("get", "actors", request_id=str(uuid.UUID(int=1)))
    envelopes = st.tuples(
        altered(good, ["deadline_unix_ms", "traceparent", "tracestate", "type"]),
        altered({"name": "x"}, ["other"]) | st.binary(max_size=20),
    )
    legacy = st.one_of(
        altered({"type": kind}, ["name", "actor_type", "params", "class_name", "args", "protocol"])
        for kind in ("GetActor", "CreateActor", "Extension", "StopActor")
    )
    paths = st.sampled_from([b"system/core", b"system/python_actor_service"])
    node.directory.move(State.DRAINING)  # the stand-in services have no legacy replies to give
    node.directory.get("actors@1").state = State.STOPPED

    @given(
        envelopes | st.tuples(legacy) | st.tuples(paths, legacy) | st.lists(st.binary(), max_size=4)
    )
    @settings(max_examples=1000, derandomize=True, deadline=None, database=None)
    def check(frames):
        head = node.finish(node.send(list(frames)))[0]
        error = (
            head["error"] if head.get("type") != "Error" else head.get("message") or head["error"]
        )
        code = error["code"] if isinstance(error, dict) else error.partition(":")[0]
        assert code in set(Code) - {Code.INTERNAL}

    check()
