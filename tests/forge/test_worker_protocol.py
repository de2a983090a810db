import asyncio
import os
import threading

import psutil
import pytest

import pulsing_kernel as pk
from pulsing_kernel.worker_protocol.host import WorkerDied


def asleep(worker, stubborn=False, **options):
    began = threading.Event()
    call = worker.call("sleep", stubborn, on_output=lambda text: began.set(), **options)
    assert began.wait(30)
    return call


def test_the_handshake_brings_what_a_worker_says_about_itself(start_worker):
    worker = start_worker()
    assert worker.ready.result(30).about == {"pid": worker.pid}


def test_calls_are_answered_in_order_from_threads_and_event_loops(start_worker):
    worker = start_worker()
    assert worker.health().result() == "fine"
    assert pk.gather([worker.call("echo", n) for n in range(500)]).result() == list(range(500))

    async def main():
        threads = [asyncio.to_thread(lambda n=n: worker.call("echo", n).result()) for n in range(8)]
        return await asyncio.gather(worker.call("echo", "é\0😀"), *threads)

    assert asyncio.run(main()) == ["é\0😀", *range(8)]


def test_what_a_worker_prints_is_a_log_and_never_a_message(start_worker):
    worker = start_worker()
    forged = '\0\0\0\x18{"type":"result","id":1}'
    assert worker.call("print", forged).result(30) == len(forged)
    assert worker.logs() == forged


def test_a_failure_or_an_unsendable_value_fails_only_its_call(start_worker):
    worker, deep = start_worker(), []
    for _ in range(64):
        deep = [deep]
    for operation, body, code, words in (
        ("fail", None, "INTERNAL", "ZeroDivisionError"),
        ("absent", None, "NOT_FOUND", "absent"),
        ("grow", 65_536, "RESOURCE_EXHAUSTED", "65,536 values"),
        ("echo", "x" * (16 << 20), "RESOURCE_EXHAUSTED", "16,777,216"),
        ("echo", deep, "RESOURCE_EXHAUSTED", "64 levels"),
        ("echo", {"a": [float("nan")]}, "INVALID_ARGUMENT", "NaN"),
        ("echo", object(), "INVALID_ARGUMENT", "neither JSON"),
        ("echo", "\ud800", "INVALID_ARGUMENT", "not JSON"),
    ):
        error = worker.call(operation, body).exception(30)
        assert error.code == code and words in error.message
    assert len(worker.call("echo", "x" * 16_000_000).result()) == 16_000_000
    assert worker.generation == 1


def test_a_load_that_fails_gives_its_cause(start_worker):
    with pytest.raises(WorkerDied, match=r"(?s)could not load.*no such model"):
        start_worker(setup="broken").call("echo").result(30)


@pytest.mark.parametrize(
    "change",
    [
        {"protocol": 2},
        {"service": "other@1"},
        {"schema_hash": "other"},
        {"implementation": "other"},
        {"capabilities": ["gpu", "network"]},
        {"operations": ["other"]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_mismatch_in_the_handshake_ends_the_worker_before_any_call(start_worker, root, change):
    worker = start_worker("by_hand", setup=change)
    field = "lacks echo" if "operations" in change else next(iter(change))
    with pytest.raises(WorkerDied, match=f"handshake.*{field}"):
        worker.call("open('called', 'w')").result(30)
    assert worker.state == "failed" and not list(root.iterdir())


@pytest.mark.parametrize(
    ("mischief", "cause"),
    [
        ("send(result | {'id': id + 1})", "no outstanding request"),
        ("send({'type': 'output', 'id': 0, 'text': ''})", "no outstanding request"),
        ("send(hello | {'type': 'ready'})", "second `ready`"),
        ("send({'type': 'shutdown'})", "not valid"),
        ("send(result | {'pickle': 'x'})", "not valid"),
        ("send(b'\\x80\\x04K\\x01.')", "not valid"),
        ("host.sendall(b'\\x7f\\xff\\xff\\xff')", "the limit is 16,777,216"),
        ("send(b'[' * 1_000_000)", "more than"),
        ("send(result | {'value': [0] * 70_000})", "65,536 values"),
        ("send(result | {'arrays': {'a': {'dtype': '|O8', 'shape': [1]}}})", "not valid"),
        ("send(result | {'arrays': {'a': {'dtype': 'u1', 'shape': [], 'fd': 0}}})", "descriptor"),
        ("send(result, [0] * 100)", "descriptors"),
        ("while 1: send({'type': 'output', 'id': id, 'text': ''})", "output limit"),
        ("while 1: send({'type': 'request', 'id': 1, 'service': '', 'operation': ''})", "id twice"),
        ("host.sendall(frame(result)[:-1])", "time limit"),
        ("host.close(); os.read(os.pipe()[0], 1)", "closed its socket"),
        ("os._exit(3)", "exited with code 3"),
    ],
)
def test_a_worker_that_misbehaves_harms_only_itself(start_worker, mischief, cause):
    bystander = start_worker()
    worker = start_worker("by_hand", limits=pk.Limits(output="100kB"))
    bystander.ready.result(30), worker.ready.result(30)
    pid, held = worker.pid, psutil.Process().num_fds()
    with pytest.raises(WorkerDied, match=cause):
        worker.call(mischief, timeout=0.3 if cause == "time limit" else 30).result(40)
    assert not psutil.pid_exists(pid) and psutil.Process().num_fds() < held
    assert bystander.call("echo", 1).result() == 1


def test_a_second_reply_to_one_request_ends_the_worker(start_worker):
    ended = pk.Call()
    worker = start_worker("by_hand", on_end=ended.finish)
    assert worker.call("send(result | {'value': 1}); send(result | {'value': 2})").result(30) == 1
    assert "no outstanding request" in ended.result(30).cause


def test_a_crash_fails_the_request_in_hand_which_is_never_replayed(start_worker, root):
    worker = start_worker(max_restarts=2)
    crashed, queued = worker.call("crash", "runs"), worker.call("echo", "later")
    assert queued.result(30) == "later" and worker.generation == 2
    assert "SIGSEGV" in crashed.exception().cause and crashed.exception().logs == "last words\n"
    assert (root / "runs").read_text() == "ran\n"


def test_restarts_are_limited_until_the_user_starts_it_again(start_worker, root):
    worker = start_worker(max_restarts=2)
    errors = pk.gather([worker.call("crash", "runs") for _ in range(5)], return_exceptions=True)
    assert ["its 2 restarts" in e.cause for e in errors.result(30)] == [False] * 3 + [True] * 2
    assert (root / "runs").read_text() == "ran\n" * 3
    worker.start()
    assert worker.call("echo", 1).result(30) == 1


def test_the_queue_is_bounded_and_a_cancelled_call_leaves_it(start_worker, root):
    worker = start_worker(queue=2)
    running = asleep(worker)
    dropped, kept = worker.call("crash", "runs"), worker.call("echo", 1)
    assert worker.call("echo", 2).exception(0).code == "RESOURCE_EXHAUSTED"
    assert dropped.cancel() and running.cancel()
    assert kept.result(30) == 1 and worker.generation == 1 and not list(root.iterdir())


def test_a_call_that_ignores_its_cancellation_is_ended(start_worker):
    worker = start_worker(max_restarts=1)
    asleep(worker, stubborn=True).cancel()
    assert worker.call("echo", 1).result(30) == 1 and worker.generation == 2


@pytest.mark.parametrize("stubborn", [False, True])
def test_shutdown_closes_admission_fails_what_is_outstanding_and_ends(start_worker, stubborn):
    worker = start_worker()
    calls, pid = [asleep(worker, stubborn), worker.call("echo")], worker.pid
    gone = worker.close(grace=0.1 if stubborn else 600)
    assert [c.exception(0).cause for c in (*calls, worker.call("echo"))] == ["was closed"] * 3
    gone.result(30)
    assert not psutil.pid_exists(pid)


def test_a_worker_reaches_only_the_services_that_it_was_granted(start_worker, node):
    @pk.remote
    class Doubler:
        def double(self, n: int):
            return [2 * n, pk.extensions.context()["principal"]]

        def pid(self):
            return os.getpid()

    pk.extensions.mount("doubler@1", Doubler.spawn(name="doubler"))
    worker = start_worker(allow=pk.Allow(services=["doubler@1/double", "actors@1"]))
    try:
        assert worker.call("ask", ["doubler@1", "double", {"n": 2}]).result(30) == [
            4,
            "sandbox:test@1",
        ]
        assert worker.call("ask", ["actors@1", "list"]).result()["actors"]
        for request in (
            ["doubler@1", "pid"],
            ["runtime@1", "ping"],
            ["actors@1", "stop", {"name": "doubler"}],
        ):
            assert worker.call("ask", request).exception().code == "PERMISSION_DENIED"
    finally:
        pk.extensions.unmount("doubler@1")
