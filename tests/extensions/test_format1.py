"""format1.zip holds an archive and two bundles that commit b928cee wrote on Python 3.13."""

import shutil
from pathlib import Path

import pytest
from generating import needing, wheel

import pulsing_kernel as pk
from pulsing_kernel.extensions import LockError, deploy, evolve, history, lock, restore, serve


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    pk.shutdown()
    shutil.unpack_archive(Path(__file__).with_name("format1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    yield
    pk.shutdown()


def test_the_archive_opens_whole():
    _, second, third = generations = history("words@1")
    assert [g.state for g in generations] == ["retired", "stopped", "rejected"]
    assert (second.parent, second.settings) == (1, {"shortest": 3}) and "prêt" in second.logs
    assert "the contract is count(text: str) -> int" in third.error
    assert restore("words@1").number == 2
    assert pk.service("words@1").count(text="a few words").result() == 2
    assert pk.extensions.rollback("words@1").number == 1
    with pytest.raises(pk.Rejected, match="contract"):
        deploy("words@1", "def other() -> int: ...")


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_its_javascript_service_serves():
    restore("adder@1")
    assert pk.service("adder@1").add(a=1, b=2).result() == 3


def test_its_interrupted_run_resumes_under_the_evaluator_s_name():
    assert [g.score for g in history("best@1")] == [0, 1, 2, 3]
    (run,) = pk.request("extensions@1", "runs/list", {"id": "best@1"}).result()["runs"]
    sources = iter(f"def value() -> int:\n    return {n}\n" for n in (-1, -2))
    propose, score = lambda _: next(sources), lambda candidate: candidate.value().result()
    done = evolve("best@1", propose, score, steps=5, workers=1, evaluator=run["evaluator"])
    assert (done.steps, done.best.number, pk.service("best@1").value().result()) == (5, 4, 3)


@pytest.mark.parametrize(("upgrade", "number", "release"), [(False, 1, "1.0"), (True, 2, "2.0")])
def test_a_generation_locked_for_an_older_python_is_locked_again(upgrade, number, release):
    with pytest.raises(pk.Rejected, match=r"cpython-3\.13.*lock\('locked@1', \['gadget'\]\)"):
        restore("locked@1")
    wheel(Path("wheels"), "gadget", "2.0")
    lock("locked@1", ["gadget"], find_links="wheels", upgrade=upgrade)
    assert restore("locked@1").number == number
    assert pk.service("locked@1").release().result() == release
    first = history("locked@1")[0]
    assert (first.source, first.lock.runtime) == (needing("gadget"), "cpython-3.13")


def test_bundles_serve_with_the_wheels_that_they_locked():
    shutil.rmtree(".pulsing")
    serve("bundle")
    assert pk.service("words@1").count(text="a few words").result() == 2
    with pytest.raises(ValueError, match="--fetch"):
        serve("locked-bundle")
    wheel(Path("newer"), "gadget", "2.0")
    with pytest.raises(LockError, match=r"locked for cpython-3\.13.*pk\.extensions\.lock"):
        serve("locked-bundle", fetch=True, find_links="newer")
    serve("locked-bundle", fetch=True, find_links="wheels")
    assert pk.service("locked@1").release().result() == "1.0"
