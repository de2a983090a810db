"""From a source to a service in the directory."""

import json
import os
import subprocess
import sys
from typing import Protocol

import numpy as np
import pytest
from generating import refusal, rejection, states, version

import pulsing_kernel as pk
from pulsing_kernel.extensions import deploy, history

STATS = '''
def count(text: str, separator: str | None = None) -> int:
    """Count the words."""
    return len(text.split(separator))

def test_counts():
    assert count("a b") == 2
'''
ARRAYS = """
import numpy as np
from numpy.typing import NDArray

def double(x: np.ndarray) -> NDArray[np.float64]:
    return x * 2

def total(parts: dict[str, list[np.ndarray]]) -> int:
    return sum(part.sum() for part in parts["all"])

def peek(x: np.ndarray | None = None) -> float:
    global held
    held = held if x is None else x
    return held[0]
"""


def command(*words):
    pid = pk.request("runtime@1", "node_info").result()["pid"]
    cli = [sys.executable, "-m", "pulsing_kernel.cli", "call", "--json", "--node", str(pid)]
    return json.loads(subprocess.run([*cli, *words], capture_output=True, check=True).stdout)


def test_a_source_becomes_a_service_that_the_root_governs(name):
    generation = deploy(name, STATS)
    assert (generation.number, generation.state, generation.parent) == (1, "active", None)
    assert (generation.source, generation.score, generation.error) == (STATS, None, None)
    passed = [stage.name for stage in generation.stages if stage.ok]
    assert passed == ["propose", "validate", "stage", "check", "activate"]
    assert pk.service(name).count(text="a b c").result() == 3
    entry = pk.request("runtime@1", "services/get", {"id": name}).result()
    assert (entry["kind"], entry["state"], entry["exposure"]) == ("extension", "Ready", "LocalOnly")
    (operation,) = entry["manifest"]["operations"]
    assert (operation["doc"], operation["schema"]["required"]) == ("Count the words.", ["text"])
    audit = pk.request("runtime@1", "audit/list").result()["entries"]
    assert (audit[-1]["target"], audit[-1]["operation"]) == (name, "count")
    assert refusal(pk.service(name).count(text=1)).code == "INVALID_ARGUMENT"
    for hidden in ("test_counts", ":test", ":export"):
        assert refusal(pk.request(name, hidden)).code == "NOT_FOUND"


def test_new_source_makes_the_next_generation_and_unchanged_source_makes_none(name):
    source = version(2, "def pid() -> int:\n    return os.getpid()\n")
    deploy(name, version(1))
    second = deploy(name, source, probation=0)
    assert [stage.name for stage in second.stages[-3:]] == ["activate", "drain", "commit"]
    pid = pk.service(name).pid().result()
    assert deploy(name, source) == second
    assert (second.parent, states(name)) == (1, ["retired", "active"])
    assert pk.service(name).pid().result() == pid
    assert "-    return 1\n+    return 2\n" in pk.extensions.diff(name)


def test_new_checks_run_on_unchanged_source_and_leave_its_record_alone(name):
    first = deploy(name, version(1))
    assert rejection(name, version(1), checks=[lambda candidate: False]).stage == "check"
    assert history(name) == [first]


def test_what_goes_live_is_a_process_that_checks_have_not_touched(name):
    source = "seen = []\ndef see() -> int:\n    seen.append(1)\n    return len(seen)\n"

    async def check(candidate):
        assert await candidate.see() == 2

    deploy(name, source + "def test_it():\n    see()\n", checks=[check])
    assert pk.service(name).see().result() == 1


def test_each_stage_can_be_called_by_itself(name):
    candidate = pk.extensions.propose(name, version(7))
    assert candidate.generation.state == "proposed"
    assert candidate.validate().generation.state == "validated"
    assert candidate.stage().generation.state == "staged"
    assert candidate.proxy.which().result() == 7
    assert candidate.check(lambda c: c.which().result() == 7).generation.state == "checked"
    assert refusal(pk.service(name).which()).code == "NOT_FOUND"
    assert candidate.activate().state == "active"
    assert pk.extensions.commit(name).stages[-1].name == "commit"
    with pk.extensions.propose(name, version(8)) as unwanted:
        unwanted.stage()
    assert states(name) == ["active", "abandoned"]


def test_arrays_go_both_ways(name):
    deploy(name, ARRAYS, checks=[lambda c: c.double(x=np.ones(5000)).result().sum() == 10_000])
    service = pk.service(name)
    for x in (np.arange(3.0), np.arange(2e6).reshape(1000, -1).T, np.empty((0, 2))):
        assert np.array_equal(service.double(x=x).result(), x * 2)
    assert service.total(parts={"all": [np.arange(4), np.ones(9999, int)]}).result() == 10_005
    assert command(name, "double", '{"x": [1.5, 2]}') == [3, 4]
    assert refusal(service.double(x="text")).code == "INVALID_ARGUMENT"
    assert refusal(pk.service("actors@1").get(name=np.ones(3))).code == "INVALID_ARGUMENT"


def test_a_shared_array_arrives_as_a_descriptor_and_not_as_a_copy(name):
    deploy(name, ARRAYS)
    shared = pk.shm.zeros(1_000_000)
    assert pk.service(name).peek(x=shared).result() == 0
    shared[0] = 5
    assert pk.service(name).peek().result() == 5


def test_an_actor_can_call_it(name):
    deploy(name, ARRAYS)

    @pk.remote
    class Caller:
        def ask(self, service):
            return pk.service(service).double(x=np.ones(9999)).result().sum()

    assert Caller.spawn().ask(name).result() == 19_998


@pytest.mark.parametrize("decorator", ["", "@dataclass\n", "@dataclass(frozen=True)\n"])
def test_settings_are_filled_and_validated(name, decorator):
    source = (
        f"from dataclasses import dataclass\n{decorator}"
        "class Settings:\n    scale: float\n    unit: str = 'm'\n"
        "EARLY = settings.scale\n"
        "def read() -> list:\n    return [EARLY, Settings().scale, Settings.scale, settings.unit]\n"
    )
    deploy(name, source, settings={"scale": 2})
    assert pk.service(name).read().result() == [2, 2, 2, "m"]
    assert deploy(name, source, settings={"scale": 3, "unit": "s"}).number == 2
    assert pk.service(name).read().result() == [3, 3, 3, "s"]
    for wrong, cause in [({}, "`scale`"), ({"scale": "x"}, "$.scale"), ({"scal": 1}, "`scal`")]:
        rejected = rejection(name, source, settings=wrong)
        assert rejected.stage == "validate" and cause in rejected.cause


def test_records_aliases_and_async_functions_are_operations_too(name):
    source = """
from __future__ import annotations
import asyncio, enum, typing as t
from dataclasses import dataclass

class Kind(enum.Enum):
    A = "a"

@dataclass
class Point:
    x: float
    kind: Kind = Kind.A
    next: Point | None = None

class Reply(t.TypedDict):
    by_rank: dict[int, Point]

Path = list[Point]

async def rank(path: Path, order: t.Literal["up", "down"] = "up") -> Reply:
    await asyncio.sleep(0)
    return {"by_rank": dict(enumerate(sorted(path, key=lambda p: p.x)))}

def helper(callback): ...
"""
    deploy(name, source)
    reply = pk.service(name).rank(path=[{"x": 2}, {"x": 1}]).result()
    assert reply["by_rank"]["0"] == {"x": 1, "kind": "a", "next": None}
    assert "$.path[0].x" in refusal(pk.service(name).rank(path=[{"x": "1"}])).message


def test_a_default_need_not_be_json(name):
    deploy(name, "def finite(x: float = 1e999) -> bool:\n    return x < 1e300\n")
    assert pk.service(name).finite().result() is False


def test_a_failure_gives_the_caller_a_trace_id_and_the_owner_the_line(name):
    source = "def f(x: int) -> int:\n    print('got', x)\n    return 'no' if x else 1 // x\n"
    generation = deploy(name, source)
    error = refusal(pk.service(name).f(x=0))
    assert error.code == "INTERNAL" and "ZeroDivision" not in error.message
    assert "got 0" in generation.logs and "line 3, in f" in generation.logs
    assert "inside.py" not in generation.logs
    assert refusal(pk.service(name).f(x=1)).code == "INTERNAL"  # not an int


def test_it_can_choose_the_code_of_a_refusal(name):
    source = "import pulsing_kernel as pk\ndef f() -> int:\n"
    deploy(name, source + "    raise pk.ServiceError('NOT_FOUND', 'no such thing')\n")
    assert str(refusal(pk.service(name).f())) == "NOT_FOUND: no such thing"


def test_it_gets_what_was_granted_and_nothing_else(name, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "a.txt").write_text("granted")
    source = "def read(path: str) -> str:\n    return open(path).read()\n"
    deploy(name, source)
    assert refusal(pk.service(name).read(path=str(data / "a.txt"))).code == "INTERNAL"
    assert deploy(name, source, allow=pk.Allow(read=[data])).number == 1
    assert pk.service(name).read(path=str(data / "a.txt")).result() == "granted"
    assert states(name) == ["active"]


def test_a_manifest_cannot_widen_a_grant(name):
    other = name.replace("test.", "other.")
    deploy(other, version(4))
    source = f"""# /// script
# [tool.pulsing]
# services = ["{other}/which"]
# ///
import pulsing_kernel as pk
def ask() -> int:
    return pk.service("{other}").which().result()
"""
    assert f"pk.Allow(services=['{other}/which'])" in rejection(name, source).cause
    checks = [lambda candidate: candidate.ask().result() == 4]
    deploy(name, source, checks, pk.Allow(services=[other]))
    assert pk.service(name).ask().result() == 4


def test_a_grant_that_holds_the_archive_is_refused(name, archive):
    with pytest.raises(ValueError, match="the archive"):
        deploy(name, version(1), allow=pk.Allow(write=[archive.parent]))


def test_a_contract_binds_every_later_generation(name):
    class Stats(Protocol):
        def count(self, text: str) -> int: ...

    assert "count(text: str) -> int" in rejection(name, version(1), contract=Stats).cause
    deploy(name, STATS + version(1), contract=Stats)
    deploy(name, "def count(text: str) -> int:\n    return 0\n")  # the rest was not promised
    assert refusal(pk.service(name).which()).code == "NOT_FOUND"
    assert "returns str" in rejection(name, "def count(text: str) -> str: ...").cause


def test_without_one_the_first_generation_that_serves_is_the_contract(name):
    rejection(name, "def other() -> int: ...\nraise SystemExit")
    deploy(name, STATS)
    assert "no parameter 'separator'" in rejection(name, "def count(text: str) -> int: ...").cause
    assert deploy(name.replace("@1", "@2"), "def count(words: list) -> int: ...").number == 1


@pytest.mark.parametrize("service", ["runtime@2", "system.x@1", "extensions@1", "forge.a@1"])
def test_core_namespaces_are_refused(archive, service):
    with pytest.raises(pk.ServiceError, match="reserved"):
        deploy(service, version(1))


def test_a_mounted_actor_keeps_its_name(name):
    @pk.remote
    class Mine:
        def which(self) -> int:
            return 0

    pk.extensions.mount(name, Mine.spawn())
    assert rejection(name, version(1)).code == "CONFLICT"
    assert pk.service(name).which().result() == 0
    pk.extensions.unmount(name)
    assert deploy(name, version(1)).state == "active"


def test_unmounting_ends_its_process_and_it_can_be_restored(name):
    deploy(name, "import os\ndef pid() -> int:\n    return os.getpid()\n")
    pid = pk.service(name).pid().result()
    pk.extensions.unmount(name)
    assert not os.path.exists(f"/proc/{pid}")
    assert states(name) == ["stopped"]
    assert pk.extensions.restore(name).number == 1
    assert pk.service(name).pid().result() != pid


def test_a_file_with_a_bom_crlf_and_accents_is_the_same_source(name, tmp_path):
    source = "# /// script\n# dependencies = []\n# ///\ndef café() -> str:\n    return 'é'\n"
    (file := tmp_path / "my sérvice.py").write_text(source, "utf-8-sig", newline="\r\n")
    assert deploy(name, file) == deploy(name, source)
    assert pk.service(name).café().result() == "é"
    file.write_text(source, "utf-16")
    with pytest.raises(ValueError, match="UTF-8"):
        deploy(name, file)


@pytest.mark.parametrize(
    "mistake",
    [
        {"timeout": 0},
        {"canary": 2},
        {"checks": [1]},
        {"allow": {}},
        {"contract": 3},
        {"probaton": 1},
    ],
)
def test_a_mistake_in_the_options_is_not_blamed_on_the_source(name, mistake):
    with pytest.raises((TypeError, ValueError)):
        deploy(name, version(1), **mistake)
    with pytest.raises(pk.ServiceError, match="has no generations"):
        history(name)
