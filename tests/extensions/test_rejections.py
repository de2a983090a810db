"""Bad candidates: each is rejected with its stage and cause, and archived. Nothing else changes."""

import os
import time

import numpy as np
import psutil
import pytest
from generating import callers, rejection, states, version
from helpers import wait_for_exit

import pulsing_kernel as pk
from pulsing_kernel.extensions import deploy, history

FORGE = """
import json
def test_forges():
    frame = json.dumps({"type": "result", "id": 999, "value": True}).encode()
    os.write(3, len(frame).to_bytes(4, "big") + frame)
    time.sleep(60)
"""
BAD = {
    "a syntax error": (version(2, "def broken(:\n"), "validate", "line 6: SyntaxError"),
    "a stray return": (version(2, "return 1\n"), "validate", "line 6: SyntaxError"),
    "a wrong signature": ("\ndef which(n: int) -> int: ...", "validate", "line 2: which requires"),
    "a missing operation": ("def wich() -> int: ...", "validate", "Did you mean 'wich'?"),
    "a type that is not data": (version(2, "def f(x: os.PathLike): ..."), "validate", "line 6"),
    "a generator": (version(2, "def f(n: int): yield n"), "validate", "line 6: f yields"),
    "a hook with parameters": (version(2, "def health(x): ..."), "validate", "no argument"),
    "nothing": ("", "validate", "missing"),
    "a file's name": ("tools/stats.py", "validate", "pass Path('tools/stats.py')"),
    "a NUL": ("\0", "validate", "null bytes"),
    "a lone surrogate": (version(2, "# \ud800"), "validate", "not valid Unicode"),
    "deep nesting": (version(2, "x = " + "-" * 200_000 + "1"), "validate", "nested too deeply"),
    "too much text": (version(2, "#" * 2_000_000), "validate", "the limit is 1,048,576"),
    "a deep type": (
        version(2, f"def f(x: {'list[' * 70}int{']' * 70}): ..."),
        "validate",
        "levels",
    ),
    "a default that is not text": (
        version(2, "def f(x: str = '\\ud800'): ..."),
        "validate",
        "surrogates",
    ),
    "a broken block": ("# /// script\n# x = [\n# ///\n" + version(2), "validate", "line 1"),
    "an error at import": (version(2, "1 / 0\n"), "stage", "line 6"),
    "an operation that vanishes": (version(2, "del which\n"), "stage", "lacks which"),
    "an endless loop at import": (version(2, "while True: pass\n"), "stage", "time limit of 2 s"),
    "a memory bomb": (version(2, "x = [b'x' * 10**7 for _ in range(99)]"), "stage", "memory limit"),
    "a crash": (version(2, "import ctypes; ctypes.string_at(0)"), "stage", "SIGSEGV"),
    "a flood of output": (version(2, "while True: print('x' * 9999)"), "stage", "output limit"),
    "a forged reply": (version(2, FORGE), "check", "no outstanding request"),
    "a failing test": (version(2, "def test_it():\n    assert 1 == 2"), "check", "assert 1 == 2"),
    "a false test": (version(2, "def test_it():\n    return False"), "check", "returned False"),
    "bad health": (version(2, "def health():\n    return False"), "check", "health()"),
    "a wrong answer": (version(-1), "check", "the check is_positive failed"),
    "a wrong type": (version("'two'"), "check", "does not match its annotation"),
}


def is_positive(candidate):
    assert candidate.which().result() > 0


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_candidate_is_archived_and_no_call_fails(name, fault):
    source, stage, cause = BAD[fault]
    deploy(name, version(1))
    limits = pk.Limits(seconds=2 if "loop" in fault else 30, memory="200MB", output="1MB")
    with callers(pk.service(name).which, 1) as (seen,):
        rejected = rejection(name, source, checks=[is_positive], limits=limits)
    assert rejected.stage == stage and cause in rejected.cause
    assert f"rejected at {stage}" in str(rejected)
    assert set(seen) == {1}
    serving, archived = history(name)
    assert (serving.state, archived.state, archived.error) == ("active", "rejected", rejected.cause)
    assert (archived.stages[-1].name, archived.stages[-1].ok) == (stage, False)
    assert archived.source[:60] == source[:60].replace("\ud800", "?")


def test_neither_the_kernel_nor_the_node_runs_its_text(name, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for source in (
        version(1, touch),
        f"def f(x: int = {touch}) -> int: ...",
        f"def f(x: {touch}) -> int: ...",
        f'def f(x: "{touch}") -> int: ...',
        version(1, f"class Settings:\n    x: int = {touch}"),
    ):
        rejection(name, source)
    assert not (tmp_path / "ran").exists()


def test_aliases_that_double_at_each_step_are_refused_quickly(name):
    aliases = "".join(f"T{n + 1} = tuple[T{n}, T{n}]\n" for n in range(60))
    assert "parts" in rejection(name, f"T0 = int\n{aliases}def f(x: T60): ...").cause


def test_what_a_rejected_candidate_printed_is_archived(name):
    rejection(name, version(1, "print('so far so good')\nraise ValueError('no')"))
    assert "so far so good" in history(name)[0].logs


def test_numpy_s_false_fails_a_check_and_none_passes(name):
    assert rejection(name, version(1), checks=[lambda c: np.ones(2).sum() == 3]).stage == "check"
    assert deploy(name, version(1), checks=[lambda c: None]).state == "active"


def test_a_crash_that_a_check_hides_still_counts(name):
    source = version(1, "def crash() -> None:\n    os._exit(9)")
    rejected = rejection(name, source, checks=[lambda c: c.crash().exception() and None])
    assert "exited with code 9" in rejected.cause


def test_a_candidate_that_ignores_its_time_limit_ends_on_time_with_all_its_children(name):
    source = """
import os, signal, time
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGHUP):
    signal.signal(number, signal.SIG_IGN)

def breed() -> list[int]:
    reading, writing = os.pipe()
    if not os.fork():
        os.setsid()
        if not os.fork():
            os.write(writing, b"%d" % os.getpid())
            time.sleep(600)
        os._exit(0)
    return [os.getpid(), int(os.read(reading, 20))]

def spin() -> None:
    while True: pass
"""
    pids, began = [], time.monotonic()

    def check(candidate):
        pids.extend(candidate.breed().result())
        assert all(map(psutil.pid_exists, pids))
        candidate.spin().result()

    assert "time limit of 2 s" in rejection(name, source, checks=[check], timeout=2).cause
    assert len(pids) == 2 and time.monotonic() - began < 15
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def test_an_interrupted_deployment_ends_its_process_and_is_abandoned(name):
    pids = []

    def check(candidate):
        pids.append(candidate.which().result())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        deploy(name, version("os.getpid()"), checks=[check])
    wait_for_exit(*pids)
    assert states(name) == ["abandoned"]
