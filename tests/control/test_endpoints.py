"""The user's own actor as an extension service."""

import os
import threading

import pytest
from helpers import Gate, eventually, refusal

import pulsing_kernel as pk

RUNTIME = pk.service("runtime@1")


@pk.remote
class Words:
    verdict = True

    def count(self, text: str, unique: bool = False) -> int:
        """Count the words."""
        return len(set(text.split()) if unique else text.split())

    def who(self):
        return pk.extensions.context() | {"pid": os.getpid()}

    def fail(self):
        raise KeyError("a secret detail")

    def refuse(self):
        raise pk.ServiceError("CONFLICT", "not now")

    def wait(self, gate: str):
        open(gate).read()  # noqa: SIM115
        return "done"

    def stall(self):
        while True:
            try:
                threading.Event().wait()
            except KeyboardInterrupt:
                continue

    def die(self):
        os._exit(3)

    def feel(self, verdict):
        self.verdict = verdict

    def health(self):
        return self.verdict


@pytest.fixture(autouse=True)
def unmounted(node):
    yield
    for service in RUNTIME.services_list().result()["services"]:
        if service["id"].startswith("text."):
            pk.extensions.unmount(service["id"], 0)


def condition(service="text.words@1"):
    found = RUNTIME.services_get(id=service).result()
    return found["state"], found["health"]


def test_methods_become_operations_with_schemas_and_a_context():
    words = pk.extensions.mount("text.words@1", Words.spawn())
    assert words.count(text="a b a", unique=True).result() == 2
    assert refusal(words.count(text=1)) == refusal(words.count()) == "INVALID_ARGUMENT"
    assert refusal(words.health()) == "NOT_FOUND"
    assert refusal(words.refuse()) == "CONFLICT"
    assert words.who().result()["principal"] == f"local:{os.getpid()}"
    manifest = RUNTIME.services_get(id="text.words@1").result()["manifest"]
    count = manifest["operations"][0]
    assert (manifest["kind"], count["doc"]) == ("extension", "Count the words.")
    assert count["schema"]["properties"]["text"] == {"type": "string"}


def test_an_exception_is_internal_to_the_caller_and_whole_in_the_log():
    error = pk.extensions.mount("text.words@1", Words.spawn(name="w")).fail().exception()
    assert (error.code, "secret" in str(error)) == ("INTERNAL", False)
    log = pk.request("actors@1", "logs", {"name": "w"}).result()["text"]
    assert "a secret detail" in log and error.trace_id in log


def test_a_bad_mount_leaves_nothing():
    actor = Words.spawn()
    pk.extensions.mount("text.words@1", actor)
    for service, options, message in [
        ("text.words@1", {}, "CONFLICT"),
        ("runtime.extra@1", {}, "reserved"),
        ("Words", {}, "not a service id"),
        ("text.other@1", {"dependencies": ["absent@1"]}, "needs absent@1"),
        ("text.other@1", {"operations": {"cuont": {}}}, "Did you mean 'count'"),
        ("text.other@1", {"operations": {"count": {"access": "All"}}}, "invalid"),
    ]:
        with pytest.raises((pk.ServiceError, ValueError), match=message):
            pk.extensions.mount(service, actor, **options)
    actor.feel(False).result()
    with pytest.raises(pk.ServiceError, match="its health"):
        pk.extensions.mount("text.other@1", actor)
    assert refusal(RUNTIME.services_get(id="text.other@1")) == "NOT_FOUND"


def test_health_degrades_a_service_takes_it_out_and_brings_it_back():
    words = pk.extensions.mount("text.words@1", actor := Words.spawn())
    dependant = pk.extensions.mount("text.more@1", Words.spawn(), dependencies=["text.words@1"])
    actor.feel("degraded")
    eventually(lambda: condition() == ("Ready", "degraded"))
    actor.feel(False)
    eventually(lambda: condition()[0] != "Ready")
    assert refusal(words.count(text="")) == refusal(dependant.count(text="")) == "UNAVAILABLE"
    assert RUNTIME.ready().result()["ready"]
    actor.feel(True)
    eventually(lambda: condition() == ("Ready", "healthy"))
    assert dependant.count(text="a").result() == 1


def test_a_stuck_endpoint_times_out_trips_its_breaker_and_is_restarted():
    words = pk.extensions.mount("text.words@1", Words.spawn(), timeout=0.3)
    pid = words.who().result()["pid"]
    assert [refusal(call) for call in [words.stall() for _ in "123"]] == ["DEADLINE_EXCEEDED"] * 3
    assert refusal(words.who()) == "UNAVAILABLE"
    assert RUNTIME.ping().result()
    served = eventually(lambda: not (call := words.who()).exception() and call.result())
    assert served["pid"] != pid


def test_a_caller_in_a_hurry_cannot_trip_the_breaker(tmp_path):
    gate = Gate(tmp_path / "gate")
    words = pk.extensions.mount("text.words@1", Words.spawn())
    for _ in range(5):
        hurried = pk.request("text.words@1", "wait", {"gate": gate.path}, timeout=0.05)
        assert refusal(hurried) == "DEADLINE_EXCEEDED"
    assert words.count(text="a").result() == 1


def test_a_crash_fails_the_request_and_the_service_returns_with_its_actor():
    words = pk.extensions.mount("text.words@1", Words.options(restart="on-failure").spawn())
    assert refusal(words.die()) == "UNAVAILABLE"
    eventually(lambda: not words.count(text="").exception())


def test_unmounting_drains_requests_and_spares_the_actor(tmp_path):
    gate = Gate(tmp_path / "gate")
    words = pk.extensions.mount("text.words@1", actor := Words.spawn())
    running = words.wait(gate=gate.path)
    with gate.reached():
        handle = RUNTIME.services_unmount(id="text.words@1", timeout_secs=60).result()
        eventually(lambda: condition()[0] == "Stopping")
        assert refusal(words.count(text="")) == "UNAVAILABLE"
    assert running.result() == "done"
    poll = {"id": handle["operation_id"], "wait_secs": 5}
    assert RUNTIME.operations_get(**poll).result()["state"] == "succeeded"
    assert refusal(words.count(text="")) == "NOT_FOUND"
    assert actor.count("a b").result() == 2
