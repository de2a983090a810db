"""Activation under load, state moves, canaries, probation and rollback."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from generating import COUNTER, callers, refusal, rejection, states, summary, version
from helpers import eventually, wait_for_exit

import pulsing_kernel as pk
from pulsing_kernel.client.system import finish
from pulsing_kernel.extensions import deploy, history, propose, rollback
from pulsing_kernel.sandbox.family import children

CRASH = "def crash() -> None:\n    os._exit(3)\n"
PID = "def pid() -> int:\n    return os.getpid()\n"
MOODY = """
well = True
def feel(good: bool) -> None:
    global well
    well = good
def health():
    return well
"""
WAITS = """
def wait(path: str) -> int:
    open(path).read()
    return which()
"""


def test_each_request_is_served_by_one_generation_and_none_fails(name):
    deploy(name, version(1))
    with callers(pk.service(name).which, 8) as seen:
        for number in range(2, 12):
            deploy(name, version(number))
            assert pk.service(name).which().result() == number
    assert all(results == sorted(results) for results in seen)


def test_no_update_is_lost_or_repeated_through_swaps_and_rollbacks(name):
    deploy(name, COUNTER)
    with callers(pk.service(name).add, 8) as seen:
        for number in range(6):
            assert "took over the state" in deploy(name, f"{COUNTER}# {number}").note
            if number % 2:
                rollback(name)
    totals = sorted(total for results in seen for total in results)
    assert totals == list(range(1, len(totals) + 1))


def test_one_caller_s_requests_keep_their_order_through_a_swap(name):
    deploy(name, COUNTER)
    candidate = propose(name, f"{COUNTER}# next").check()
    calls = [pk.service(name).add() for _ in range(2000)]
    candidate.activate()
    assert pk.gather(calls).result() == list(range(1, 2001))


def test_a_long_request_finishes_on_the_old_generation_while_the_new_one_serves(name, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    deploy(name, version(1, WAITS + PID), allow=pk.Allow(read=[gate]))
    old, slow = pk.service(name).pid().result(), pk.service(name).wait(path=str(gate))
    with open(gate, "w"):
        deploy(name, version(2, WAITS + PID))
        assert pk.service(name).which().result() == 2
    assert slow.result() == 1
    wait_for_exit(old)
    eventually(lambda: history(name)[1].stages[-1].name == "drain")


def test_large_state_with_int_keys_sets_and_arrays_moves_whole(name):
    source = """
import numpy as np
from dataclasses import dataclass

@dataclass
class State:
    squares: dict[int, int]
    seen: set[bytes]
    weights: np.ndarray

state = None

def fill(n: int) -> None:
    import_state(State({i: i * i for i in range(n)}, {b"\\xff"}, np.ones(n)))

def read(i: int) -> list:
    state.weights += 1
    return [state.squares[i], state.seen == {b"\\xff"}, state.weights]

def export_state():
    return state

def import_state(given: State | None):
    global state
    state = given
"""
    deploy(name, source)
    for size in (3, 200_000, 1_000_000):
        pk.service(name).fill(n=size).result()
        deploy(name, f"{source}# {size}")
        square, same, weights = pk.service(name).read(i=size - 1).result()
        assert square == (size - 1) ** 2 and same and np.array_equal(weights, np.full(size, 2))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("total = state", "raise KeyError('old format')"), "old format"),
        (("total = state", "os._exit(1)"), "exited with code 1"),
        (("def import_state", "def _unused"), "no import_state"),
        (("total = 0", "total = 0\ndef health(): return total == 0"), "unhealthy"),
    ],
)
def test_a_failed_move_leaves_the_old_generation_serving_with_its_state(name, change, cause):
    deploy(name, COUNTER)
    pk.service(name).add().result()
    with callers(pk.service(name).add, 2) as seen:
        rejected = rejection(name, COUNTER.replace(*change))
    assert rejected.stage == "activate" and cause in rejected.cause
    assert pk.service(name).add().result() == sum(map(len, seen)) + 2
    assert states(name) == ["active", "rejected"]


def test_state_is_dropped_only_when_asked_and_a_rollback_brings_it_back(name):
    deploy(name, COUNTER)
    pk.service(name).add(n=5).result()
    stateless = COUNTER.partition("def export_state")[0]
    assert "dropped" in deploy(name, stateless, keep_state=False).note
    assert pk.service(name).add().result() == 1
    assert "the state that generation 1 had at" in rollback(name).note
    assert pk.service(name).add().result() == 6


def test_of_two_racing_changes_one_gets_a_conflict(name):
    deploy(name, version(1))
    first, second = propose(name, version(2)).check(), propose(name, version(3)).check()
    first.activate()
    with pytest.raises(pk.Rejected) as lost:
        second.activate()
    assert (lost.value.code, lost.value.stage) == ("CONFLICT", "activate")
    assert states(name) == ["retired", "active", "rejected"]


def test_a_rollback_during_an_activation_leaves_one_consistent_generation(name, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    deploy(name, COUNTER)
    deploy(name, f"{COUNTER}# 2")
    slow = COUNTER.replace("total = state", f"total = state; open({str(gate)!r}).read()")
    with ThreadPoolExecutor(1) as pool:
        third = pool.submit(deploy, name, slow, allow=pk.Allow(read=[gate]))
        with open(gate, "w"):
            waiting = pk.service(name).add()
            assert summary(name)["changing"]
            assert refusal(pk.request("extensions@1", "rollback", {"id": name})).code == "CONFLICT"
        assert (third.result().number, waiting.result()) == (3, 1)
    stale = pk.request("extensions@1", "rollback", {"id": name, "expect": 2})
    assert refusal(stale).code == "CONFLICT"
    fresh = pk.request("extensions@1", "rollback", {"id": name, "expect": 3})
    assert finish(fresh.result())["number"] == 2


def test_rollbacks_walk_back_through_what_served(name):
    for number in (1, 2, 3):
        deploy(name, version(number))
        rejection(name, "nonsense(")
    assert [rollback(name).number, rollback(name).number] == [3, 1]
    assert pk.service(name).which().result() == 1
    with pytest.raises(pk.ServiceError, match="no earlier generation"):
        rollback(name)
    with pytest.raises(pk.ServiceError, match="has not served"):
        rollback(name, 2)
    assert rollback(name, 5).error is None
    assert states(name)[::2] == ["rolled_back", "rolled_back", "active"]


def test_a_rollback_works_when_the_current_state_cannot_move(name):
    deploy(name, COUNTER)
    pk.service(name).add(n=5).result()
    deploy(name, COUNTER.replace("state():\n    return total", "state():\n    return 1 / 0"))
    pk.service(name).add().result()
    note = rollback(name).note
    assert "the state that generation 1 had" in note and "ZeroDivisionError" in note
    assert pk.service(name).add(n=0).result() == 5


def test_a_crash_on_probation_fails_one_request_and_rolls_back(name):
    deploy(name, COUNTER)
    pk.service(name).add(n=5).result()
    deploy(name, f"{COUNTER}# 2")
    service = pk.service(name)
    before, crash, after = service.add(), service.crash(), service.add(n=10)
    assert (before.result(), refusal(crash).code, after.result()) == (6, "UNAVAILABLE", 15)
    eventually(lambda: states(name) == ["active", "rolled_back"])
    first, second = history(name)
    assert "exited with code 3" in second.error
    assert "the state that generation 1 had" in first.note and "updates are lost" in first.note


def test_bad_health_on_probation_rolls_back_under_load(name):
    deploy(name, version(1))
    deploy(name, version(2, MOODY))
    with callers(pk.service(name).which, 2) as seen:
        pk.service(name).feel(good=False).result()
        eventually(lambda: states(name) == ["active", "rolled_back"])
    assert set(seen[0] + seen[1]) <= {1, 2}
    assert history(name)[1].error == "its health() says so"


def test_after_its_commit_a_crash_restarts_it_a_limited_number_of_times(name):
    deploy(name, version(1, CRASH))
    deploy(name, version(2, CRASH), probation=0.05)
    eventually(lambda: history(name)[1].stages[-1].name == "commit")
    for _ in range(5):
        refusal(pk.service(name).crash())
        assert pk.service(name).which().result() == 2
    refusal(pk.service(name).crash())
    assert "after 5 restarts" in refusal(pk.service(name).which()).message
    eventually(
        lambda: pk.request("runtime@1", "services/get", {"id": name}).result()["state"] != "Ready"
    )
    assert states(name) == ["retired", "stopped"]
    assert deploy(name, version(2, CRASH)).number == 2
    assert pk.service(name).which().result() == 2


def test_after_its_commit_bad_health_takes_it_out_of_ready_and_keeps_its_process(name, tmp_path):
    (sign := tmp_path / "signs").mkdir()
    source = version("os.getpid()", f"def health():\n    return not os.listdir({str(sign)!r})")
    deploy(name, source, allow=pk.Allow(read=[sign]), probation=0)
    pid = pk.service(name).which().result()
    (sign / "down").touch()
    assert eventually(lambda: pk.service(name).which().exception()).code == "UNAVAILABLE"
    (sign / "down").unlink()
    eventually(lambda: not pk.service(name).which().exception())
    assert pk.service(name).which().result() == pid


def test_a_process_that_is_killed_while_idle_is_replaced(name):
    deploy(name, version("os.getpid()"))
    os.kill(pid := pk.service(name).which().result(), signal.SIGKILL)
    eventually(
        lambda: (call := pk.service(name).which()).exception() is None and call.result() != pid
    )


def test_a_request_over_its_time_is_interrupted_and_the_state_is_kept(name):
    deploy(name, f"{COUNTER}def spin() -> None:\n    while True: pass", timeout=1)
    pk.service(name).add().result()
    assert refusal(pk.service(name).spin()).code == "DEADLINE_EXCEEDED"
    assert pk.service(name).add().result() == 2


def test_three_timeouts_in_a_row_on_probation_roll_it_back(name):
    deploy(name, version(1))
    deploy(name, version("time.sleep(99)"), timeout=0.7)
    for _ in range(3):
        assert refusal(pk.service(name).which()).code == "DEADLINE_EXCEEDED"
    eventually(lambda: states(name) == ["active", "rolled_back"])
    assert "breaker" in history(name)[1].error and pk.service(name).which().result() == 1


def test_unmounting_during_an_activation_leaves_no_process(name, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    deploy(name, version(1))
    source = version(2, f"def health():\n    open({str(gate)!r}).read()")
    with ThreadPoolExecutor(1) as pool:
        candidate = propose(name, source, allow=pk.Allow(read=[gate]))
        checking = pool.submit(candidate.check)
        open(gate, "w").close()
        second = pool.submit(checking.result().activate)
        with open(gate, "w"):
            pk.extensions.unmount(name)
        assert second.exception().code == "CONFLICT"
    assert states(name) == ["stopped", "rejected"]
    node = pk.request("runtime@1", "node_info").result()["pid"]
    eventually(lambda: not any(map(children, children(node))))


def test_a_caller_in_a_hurry_does_not_interrupt_it(name):
    deploy(name, f"{COUNTER}def slow() -> None:\n    __import__('time').sleep(0.3)\n    add()")
    assert refusal(pk.request(name, "slow", timeout=0.1)).code == "DEADLINE_EXCEEDED"
    assert pk.service(name).add().result() == 2


def test_a_canary_takes_its_share_until_it_is_promoted(name):
    deploy(name, version(1))
    assert deploy(name, version(2), canary=0.25).state == "canary"
    answers = Counter(pk.service(name).which().result() for _ in range(100))
    assert answers == {1: 75, 2: 25}
    assert [entry["requests"] for entry in summary(name)["traffic"]] == [75, 25]
    assert pk.extensions.promote(name).state == "active"
    assert {pk.service(name).which().result() for _ in range(8)} == {2}
    assert states(name) == ["retired", "active"]


def test_a_canary_is_dropped_by_a_rollback_or_by_its_own_crash(name):
    deploy(name, version(1))
    deploy(name, version(2), canary=0.5)
    assert rollback(name).number == 1
    deploy(name, version("os._exit(1)"), canary=0.5)
    answers = pk.gather([pk.service(name).which() for _ in range(20)], return_exceptions=True)
    assert answers.result().count(1) == 19
    eventually(lambda: states(name) == ["active", "rolled_back", "rolled_back"])


def test_deploying_the_serving_source_again_drops_the_canary(name):
    deploy(name, version(1))
    deploy(name, version(2), canary=0.5)
    assert deploy(name, version(1)).number == 1
    assert (states(name), summary(name)["canary"]) == (["active", "retired"], None)


def test_a_service_with_state_cannot_have_a_canary(name):
    deploy(name, COUNTER)
    assert "stateless" in rejection(name, f"{COUNTER}# 2", canary=0.1).cause
