"""The core services of a real node, and the legacy messages that map to them."""

import dataclasses
import os
import signal
import threading
import time

import pytest
from helpers import eventually, family, refusal, wait_for_exit

import pulsing_kernel as pk
from pulsing_kernel.node.services import actors, metrics, runtime, shm
from pulsing_kernel.protocol.wire import PYTHON_PATH

pytestmark = pytest.mark.usefixtures("node")
RUNTIME, ACTORS, METRICS = (pk.service(f"{name}@1") for name in ("runtime", "actors", "metrics"))


class Tally:
    def __init__(self, start=0):
        self.value = int(start)

    def add(self):
        self.value += 1
        return self.value

    def fail(self):
        raise ValueError

    def block(self, watcher):
        pk.send(watcher, "blocked")
        threading.Event().wait()


@pytest.fixture(autouse=True)
def registered():
    pk.remote(Tally)


def blocked(name):
    actor = pk.remote(Tally).spawn(name=name)
    actor.block(pk.current())
    pk.receive(lambda message: message == "blocked", 30)
    return actor


def test_runtime_describes_the_node():
    info = RUNTIME.node_info().result()
    assert info["node_id"] == RUNTIME.ping().result()["node_id"]
    assert 0 <= int(info["node_id"]) < 2**128
    assert info["pid"] in family(os.getpid())[1:]
    assert (info["version"], info["owner"]["pid"]) == (pk.__version__, os.getpid())
    assert RUNTIME.ready().result() == {"ready": True, "state": "Ready"}
    assert RUNTIME.health().result()["status"] == "healthy"
    listed = {s["id"]: s["state"] for s in RUNTIME.services.list().result()["services"]}
    assert listed.items() >= {(f"{n}@1", "Ready") for n in ("runtime", "actors", "metrics", "shm")}


def test_a_manifest_is_discoverable_with_its_schemas():
    manifest = RUNTIME.services_get(id="actors@1").result()["manifest"]
    assert (manifest["kind"], manifest["exposure"]) == ("core", "AuthenticatedRemote")
    operations = {operation["name"]: operation for operation in manifest["operations"]}
    assert [operations[name]["access"] for name in ("list", "stop", "spawn")] == [
        *("Read", "Operate", "Admin")
    ]
    assert operations["get"]["schema"]["required"] == ["name"]
    assert "types_list" in dir(ACTORS)


@pytest.mark.parametrize(
    "service", [runtime.Runtime, actors.Actors, metrics.MetricsService, shm.Shm]
)
def test_a_service_holds_only_the_capabilities_that_it_declares(service):
    assert {field.name for field in dataclasses.fields(service)} == set(
        service.manifest.capabilities
    )


def test_actors_are_spawned_listed_and_stopped_by_request():
    assert "Tally" in ACTORS.types_list().result()["types"]
    made = ACTORS.spawn(actor_type="Tally", name="tally", args=[4]).result()
    assert (made["state"], made["methods"]) == ("running", ["add", "block", "fail"])
    assert pk.resolve("tally").add().result() == 5
    (listed,) = ACTORS.list().result()["actors"]
    assert listed["pid"] == ACTORS.get(name=made["actor_id"]).result()["pid"]
    assert refusal(ACTORS.spawn(actor_type="Tally", name="tally")) == "CONFLICT"
    assert refusal(ACTORS.spawn(actor_type="os.system", args=["true"])) == "NOT_FOUND"
    assert refusal(ACTORS.spawn(actor_type="Tally", args=["four"])) == "INVALID_ARGUMENT"
    ACTORS.restart(name="tally").result()
    ACTORS.upgrade(name="tally").result()
    assert pk.resolve("tally").add().result() == 5
    assert ACTORS.stop(name="tally").result()["state"] == "stopped"
    assert refusal(ACTORS.get(name="tally")) == "NOT_FOUND"


def test_the_root_cannot_be_stopped_replaced_or_counted():
    pk.current()
    assert refusal(ACTORS.stop(name="system/core")) == "PERMISSION_DENIED"
    assert refusal(ACTORS.spawn(actor_type="Tally", name="system/core")) == "PERMISSION_DENIED"
    assert refusal(RUNTIME.services_unmount(id="runtime@1")) == "PERMISSION_DENIED"
    assert ACTORS.list().result() == {"actors": []}
    assert RUNTIME.health().result()["actors_count"] == 0


def test_metrics_are_live_while_an_actor_is_busy_and_totals_never_fall():
    before = METRICS.snapshot().result()
    actor = pk.remote(Tally).spawn(name="tally")
    pk.gather([actor.add(), actor.add(), actor.fail()], return_exceptions=True).result()
    pk.restart(actor)
    actor.block(pk.current()), actor.add(), actor.add()
    row = eventually(
        lambda: (r := METRICS.snapshot().result()["actors"][0])["queue_depth"] == 2 and r
    )
    assert (row["calls"], row["errors"], row["restarts"], row["running"]) == (3, 1, 1, 1)
    assert row["memory_bytes"] > 0 and row["cpu_percent"] >= 0
    assert pk.receive(str, 30) == "blocked"
    pk.stop(actor, 0)
    after = METRICS.snapshot().result()
    assert after["messages_total"] >= before["messages_total"] + 3
    assert after["actors_stopped"] == before["actors_stopped"] + 1
    assert len(METRICS.recent(limit=1).result()["samples"]) == 1
    health = {s["id"]: s for s in METRICS.service_health().result()["services"]}
    assert health["metrics@1"]["requests"] > 2


def test_latency_quantiles_follow_the_calls():
    class Sleeper:
        def nap(self, seconds):
            time.sleep(seconds)

    actor = pk.remote(Sleeper).spawn()
    pk.gather([actor.nap(0.05 if i == 0 else 0) for i in range(20)]).result()
    (row,) = METRICS.snapshot().result()["actors"]
    assert row["latency_p50_secs"] < 0.04 < row["latency_p99_secs"]


def test_a_bulk_stop_is_polled_and_cancelled_through_its_handle():
    survivor = pk.remote(Tally).spawn(name="older")
    blocked("newer")
    handle = {"id": ACTORS.stop_all(timeout_secs=3600).result()["operation_id"]}
    assert RUNTIME.operations_get(**handle).result()["state"] == "running"
    assert RUNTIME.operations_cancel(**handle).result()["state"] == "cancelled"
    assert survivor.add().result() == 1
    handle = {"id": ACTORS.stop_all(timeout_secs=0).result()["operation_id"]}
    assert RUNTIME.operations_get(**handle, wait_secs=5).result()["result"] == {"stopped": 2}
    assert refusal(RUNTIME.operations_get(id="unknown")) == "NOT_FOUND"


def test_a_draining_node_answers_reads_refuses_work_and_ends(fresh_node):
    blocked("busy")
    processes = family(RUNTIME.node_info().result()["pid"])
    drain = RUNTIME.drain()
    ready, spawn = RUNTIME.ready(), ACTORS.spawn(actor_type="Tally")
    assert drain.result()["state"] == "running"
    if ready.result()["state"] == "Ready":  # it was read together with the drain
        ready, spawn = RUNTIME.ready(), ACTORS.spawn(actor_type="Tally")
    assert ready.result() == {"ready": False, "state": "Draining"}
    assert refusal(spawn) == "UNAVAILABLE"
    wait_for_exit(*processes)


def test_a_deadline_holds_even_if_the_node_is_frozen():
    pid = RUNTIME.node_info().result()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        assert refusal(pk.request("runtime@1", "ping", timeout=0.05)) == "DEADLINE_EXCEEDED"
    finally:
        os.kill(pid, signal.SIGCONT)


def test_legacy_messages_have_their_shapes(node):
    def ask(kind, reply_type, fields, **message):
        reply = node.core.ask({"type": kind, **message}).result()
        assert (reply.pop("type"), set(reply)) == (reply_type, set(fields.split()))
        return reply

    pong = ask("Ping", "Pong", "node_id timestamp")
    assert pong["node_id"].isdecimal() and abs(pong["timestamp"] / 1000 - time.time()) < 60
    assert type(ask("GetNodeInfo", "NodeInfo", "node_id addr uptime_secs")["uptime_secs"]) is int
    assert ask("HealthCheck", "Health", "status actors_count uptime_secs")["status"] == "healthy"
    new = {"actor_type": "Tally", "name": "tally", "params": {"start": 2}, "public": True}
    made = ask("CreateActor", "ActorCreated", "actor_id name node_id methods", **new)
    assert pk.resolve("tally").add().result() == 3
    fields = "name actor_id actor_type uptime_secs metadata"
    assert ask("GetActor", "ActorInfo", fields, name="tally")["actor_id"] == made["actor_id"]
    assert set(ask("ListActors", "ActorList", "actors")["actors"][0]) == set(fields.split())
    totals = "actors_count messages_total actors_created actors_stopped uptime_secs"
    assert ask("GetMetrics", "Metrics", totals)["actors_count"] == 1
    ask("GetShmStats", "ShmStats", "backend regions published_regions active_leases bytes")
    ask("StopActor", "Ok", "", name="tally")
    assert "NOT_FOUND" in ask("GetActor", "Error", "message", name="tally")["message"]
    assert "name" in ask("StopActor", "Error", "message")["message"]
    assert "envelope" in ask("Extension", "Error", "message", handler="h", payload={})["message"]


def test_the_proxy_gives_dicts_and_a_list(node):
    core = pk.resolve("system/core")
    calls = core.ping(), core.get_node_info(), core.health_check(), core.get_metrics()
    assert [call.result()["type"] for call in calls] == ["Pong", "NodeInfo", "Health", "Metrics"]
    assert node.core.list_actors().result() == []


def test_the_python_actor_service_creates_registered_classes_only(node):
    def ask(kind, **message):
        return node.core.ask({"type": kind, **message}, PYTHON_PATH).result()

    assert "Tally" in ask("ListRegistry")["classes"]
    made = ask("CreateActor", class_name="Tally", actor_name="t", args=[], kwargs={"start": 6})
    assert (made["type"], set(made)) == ("Created", {"type", "actor_id", "node_id", "methods"})
    assert pk.resolve("t").add().result() == 7
    assert set(ask("CreateActor", class_name="subprocess.Popen", args=["true"])) == {
        "type",
        "error",
    }
    assert ask("Ping")["type"] == "Error"
