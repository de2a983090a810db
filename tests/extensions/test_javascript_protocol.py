"""The tests of the worker protocol that involve an SDK, with JavaScript's in place of Python's."""

import shutil

import pytest
from forge.test_worker_protocol import (  # noqa: F401
    test_a_call_that_ignores_its_cancellation_is_ended,
    test_a_crash_fails_the_request_in_hand_which_is_never_replayed,
    test_a_failure_or_an_unsendable_value_fails_only_its_call,
    test_a_load_that_fails_gives_its_cause,
    test_a_worker_reaches_only_the_services_that_it_was_granted,
    test_calls_are_answered_in_order_from_threads_and_event_loops,
    test_restarts_are_limited_until_the_user_starts_it_again,
    test_shutdown_closes_admission_fails_what_is_outstanding_and_ends,
    test_the_queue_is_bounded_and_a_cancelled_call_leaves_it,
    test_what_a_worker_prints_is_a_log_and_never_a_message,
)

from pulsing_kernel.client.sandboxes import surroundings
from pulsing_kernel.extensions import javascript
from pulsing_kernel.sandbox.grants import make_spec
from pulsing_kernel.worker_protocol.host import Worker
from pulsing_kernel.worker_protocol.messages import Hello

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")

# The twin of tests/forge/workers/with_sdk.py.
SOURCE = """
import { appendFileSync, rmSync, writeSync } from "node:fs";

rmSync("service.mjs");
if (settings === "broken") throw new Error("no such model");

export const health = () => "fine";
export const echo = (body) => body;
export const print = (body) => writeSync(1, body);
export const grow = (count) => [...Array(count).keys()];
export const ask = (body) => pulsing.request(...body);
export function fail() {
  throw new RangeError("ZeroDivisionError");
}
export function sleep(stubborn) {
  pulsing.output("asleep");
  while (stubborn);
  return new Promise(() => {});
}
export function crash(file) {
  appendFileSync(file, "ran\\n");
  writeSync(1, "last words\\n");
  process.kill(process.pid, "SIGSEGV");
}
"""
OPERATIONS = "echo", "print", "grow", "ask", "fail", "sleep", "crash"
SCHEMAS = {"parameters": {"properties": {"body": {}}}, "returns": {}}


class WithNamedBody(Worker):
    """An extension's operation takes named arguments."""

    def call(self, operation, body=None, **options):
        return super().call(operation, {"body": body}, **options)


@pytest.fixture
def start_worker(root):
    started = []

    def start(setup=None, allow=None, **options):
        spec = make_spec(root, allow, None, **javascript.program())
        given = {"source": SOURCE, "settings": setup}
        given["operations"] = dict.fromkeys(OPERATIONS, SCHEMAS)
        hello = Hello("test@1", "hash", "first", ["gpu"], ["echo"], given)
        started.append(WithNamedBody(surroundings, spec, hello, **options))
        return started[-1]

    yield start
    for worker in started:
        worker.close(0).result(30)
