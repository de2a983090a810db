"""The archive through crashes, restarts, two kernels at once and other versions."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest
from generating import COUNTER, states, version
from helpers import eventually, family, run_script, wait_for_exit

import pulsing_kernel as pk
from pulsing_kernel.extensions import deploy, history, restore

# Each goes as far as its stage, where it opens the gate and waits to be killed.
KILLED = """
import pulsing_kernel as pk
from generating import COUNTER
from pulsing_kernel.extensions import deploy, evolve, propose
WAIT = f"open({GATE!r}).read()"
allow = pk.Allow(read=[GATE])
wait = lambda *_: open(GATE).read()
first = COUNTER + f"def wait() -> None:\\n    {WAIT}\\n"
deploy("s@1", first, allow=allow)
second = first + "# second\\n"
"""
STAGES = {
    "propose": ("propose('s@1', second); wait()", ["stopped", "abandoned"]),
    "validate": ("propose('s@1', second).validate().generation; wait()", ["stopped", "abandoned"]),
    "stage": ("deploy('s@1', second + WAIT, allow=allow)", ["stopped", "abandoned"]),
    "check": ("deploy('s@1', second, [wait])", ["stopped", "abandoned"]),
    "evaluate": (
        "evolve('s@1', lambda _: second, lambda c: 0 if c.add().result() == 1 and not "
        "pk.extensions.history('s@1')[1:] else wait())",
        ["stopped", "abandoned"],
    ),
    "activate": (
        "deploy('s@1', second.replace('total = state', WAIT), allow=allow)",
        ["stopped", "abandoned"],
    ),
    "drain": (
        "deploy('s@1', first.partition('def export')[0] + first[first.index('def wait'):]"
        ".replace(WAIT, '__import__(\"time\").sleep(99)'), keep_state=False)\n"
        "pk.service('s@1').wait(); deploy('s@1', second); wait()",
        ["retired", "retired", "stopped"],
    ),
    "commit": ("deploy('s@1', second); wait()", ["retired", "stopped"]),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder of this process's next node."""
    pk.shutdown()
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    pk.shutdown()


def start(code):
    paths = os.pathsep.join([os.path.dirname(__file__), *sys.path])
    return subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": paths})


@pytest.mark.parametrize("stage", STAGES)
def test_it_survives_kill_9_of_every_process_at_each_stage(folder, stage):
    code, expected = STAGES[stage]
    os.mkfifo(gate := folder / "gate")
    with start(f"GATE = {str(gate)!r}{KILLED}{code}") as script, open(gate, "w"):
        doomed = family(script.pid)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in doomed:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        wait_for_exit(*doomed)
    assert states("s@1") == expected
    assert pk.service("s@1").add().exception().code == "NOT_FOUND"
    assert restore("s@1").number == expected.index("stopped") + 1
    assert pk.service("s@1").add().result() == 1
    with closing(sqlite3.connect(folder / ".pulsing/archive.sqlite")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_after_a_restart_the_same_source_is_the_same_generation_and_can_roll_back(folder):
    deploy("s@1", version(1))
    deploy("s@1", version(2))
    pk.shutdown()
    assert deploy("s@1", version(2)).number == 2
    assert pk.extensions.rollback("s@1").number == 1
    assert pk.service("s@1").which().result() == 1
    with pytest.raises(pk.Rejected, match="contract"):
        deploy("s@1", "def other() -> int: ...")


def test_a_stored_grant_is_not_consent_and_its_values_are_not_stored(folder):
    source = "# /// script\n# tool.pulsing.env = ['TOKEN']\n# ///\n" + version(1)
    deploy("s@1", source, allow=pk.Allow(env={"TOKEN": "hunter2"}))
    pk.shutdown()
    with pytest.raises(pk.Rejected, match="more than was granted"):
        restore("s@1")
    assert states("s@1") == ["stopped"]
    assert restore("s@1", allow=pk.Allow(env=["TOKEN"])).state == "active"
    assert not any(b"hunter2" in file.read_bytes() for file in (folder / ".pulsing").iterdir())
    assert (folder / ".pulsing").stat().st_mode & 0o077 == 0


def test_two_kernels_share_it(folder):
    code = "import pulsing_kernel as pk\nfrom generating import version\n"
    code += "for n in range(15): pk.extensions.deploy('s@1', version(n, '# {}'))"
    with start(code.format("a")) as one, start(code.format("b")) as two:
        assert (one.wait(), two.wait()) == (0, 0)
    generations = history("s@1")
    assert [generation.number for generation in generations] == list(range(1, 31))
    assert len({generation.source for generation in generations}) == 30
    assert {generation.state for generation in generations} == {"retired", "stopped"}


def test_a_newer_format_is_refused_by_name_and_left_as_it_is(folder):
    deploy("s@1", version(1))
    pk.shutdown()
    with closing(sqlite3.connect(file := folder / ".pulsing/archive.sqlite")) as db:
        db.execute("PRAGMA user_version = 7")
    before = file.read_bytes()
    for attempt in (lambda: history("s@1"), lambda: deploy("s@1", version(2))):
        with pytest.raises(pk.ServiceError, match=r"archive\.sqlite has archive format 7"):
            attempt()
    assert file.read_bytes() == before


def test_a_file_that_is_no_archive_is_named_and_left_as_it_is(folder):
    (folder / ".pulsing").mkdir()
    (file := folder / ".pulsing/archive.sqlite").write_text("not a database " * 99)
    with pytest.raises(pk.ServiceError, match=r"archive\.sqlite: file is not a database"):
        deploy("s@1", version(1))
    assert file.read_text() == "not a database " * 99


def test_a_full_disk_is_named_and_harms_neither_the_archive_nor_the_service(tmp_path):
    (tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=4m small disk && exec "$@"'
    on_a_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*on_a_small_disk, "true"], cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("needs privileges: user namespaces, to mount a small disk")
    script = f"""
        import os, shutil, sqlite3
        from pulsing_kernel.extensions import deploy, history, rollback

        os.chdir("disk")
        source = {COUNTER!r}
        deploy("s@1", source), deploy("s@1", source + "# second")
        add, large = pk.service("s@1").add, source + "#" * 500_000
        for room in (100_000, 0):
            with open("filler", "ab") as filler:
                filler.write(bytes(shutil.disk_usage(".").free - room))
            try:
                deploy("s@1", large)
            except pk.ServiceError as error:
                print(error)
            assert [generation.state for generation in history("s@1")] == ["retired", "active"]
        assert add().result() == 1
        assert rollback("s@1").number == 1  # which needs no room
        os.remove("filler")
        assert deploy("s@1", large).number == 3
        assert add().result() == 2
        pk.shutdown()
        assert [generation.source for generation in history("s@1")][::2] == [source, large]
        print(*sqlite3.connect(".pulsing/archive.sqlite").execute("PRAGMA integrity_check"))
    """
    *refusals, check = run_script(script, tmp_path, on_a_small_disk).stdout.splitlines()
    assert ["archive.sqlite" in line and "disk is full" in line for line in refusals] == [True] * 2
    assert check == "('ok',)"


def test_reading_creates_nothing_and_deleting_it_harms_no_service(folder):
    assert pk.request("extensions@1", "list").result()["services"] == []
    assert not list(folder.iterdir())
    deploy("s@1", COUNTER)
    pk.service("s@1").add().result()
    shutil.rmtree(folder / ".pulsing")
    assert deploy("s@1", COUNTER).number == 2
    assert pk.service("s@1").add().result() == 2
    assert states("s@1") == ["active"]


def test_a_history_of_large_sources_comes_whole(folder):
    for number in range(11):
        pk.extensions.propose("s@1", version(number, "#" * 1_000_000)).discard()
    assert [len(generation.source) // 1000 for generation in history("s@1")] == [1000] * 11


def test_services_end_with_their_kernel_even_if_its_node_is_kept(kernel):
    kernel.run("@pk.remote(keep=True)\nclass Kept: pass\nawait Kept.spawn(name='kept')")
    kernel.run(f"pk.extensions.deploy('s@1', {version('os.getpid()')!r})")
    kernel.run(f"pk.extensions.propose('s@1', {version(2)!r})")
    node, pid = kernel.node_pid, kernel.value("pk.service('s@1').which().result()")
    kernel.restart(now=True)
    wait_for_exit(pid)
    assert kernel.node_pid == node
    told = "[generation.state for generation in pk.extensions.history('s@1')]"
    eventually(lambda: kernel.value(told) == ["stopped", "abandoned"])
    assert "generation 1 is active" in kernel.run("%pulsing restore s@1").stdout
