"""Seeded faults in a working kernel. CHAOS_FAULTS and CHAOS_SEED make a longer or another run."""

import os
import random
import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from helpers import eventually

FAULTS = int(os.environ.get("CHAOS_FAULTS", 24))
SEED = int(os.environ.get("CHAOS_SEED", 0))
WEIGHTS = {  # the two that are slow to recover from are rarer
    ("interrupt", "kernel"): 12,
    **{(how, whom): 4 for how in ("kill", "freeze") for whom in ("actor", "sandbox", "template")},
    **{("freeze", whom): 3 for whom in ("node", "kernel")},
    ("kill", "node"): 2,
    ("kill", "kernel"): 1,
}


def role(process):
    command = " ".join(process.cmdline())
    if "pulsing_kernel.node.main" in command:
        return "node"
    if "worker.template" not in command:
        return "sandbox"  # a tool's command
    if "sandboxed" in command:  # tool workers, endpoints, their wardens and their template
        return "sandbox"
    return "actor" if process.name().lower().startswith("clerk") else "template"


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def held(pid):
    """A process's descriptors by kind, and its mappings of shared memory."""
    kinds = Counter()
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            kinds[re.sub(r"\d+", "", os.readlink(fd))] += 1
    del kinds["anon_inode:[eventfd]"]  # ipykernel makes one for each thread that prints
    return kinds + Counter(mapped=Path(f"/proc/{pid}/maps").read_text().count("memfd:"))


class Driver:
    def __init__(self, kernel, folder):
        self.kernel, self.stop, self.random = kernel, folder / "stop", random.Random(SEED)
        self.seen, self.victim = set(), None
        self.begin()

    def begin(self):
        self.kernel.run(f"import sys; sys.path.append({str(Path(__file__).parent)!r})")
        self.kernel.run(f"import workload; work = workload.Workload({self.random.getrandbits(48)})")
        self.at_rest = self.rest()

    def rest(self):
        """What the kernel holds once it has worked and then let go of everything."""
        self.kernel.run("work.recover(); work.deploy(); work.close()")
        self.kernel.run("%reset -f out\nsys.last_value = sys.last_traceback = sys.last_exc = None")
        self.kernel.run("get_ipython().InteractiveTB.tb = None; workload.gc.collect();")
        return held(self.kernel.pid)

    def check_for_leaks(self):
        self.rest()
        self.seen.discard(psutil.Process(self.kernel.pid))

        def leaks():
            return [*filter(is_alive, self.seen), *held(self.kernel.pid) - self.at_rest]

        with suppress(AssertionError):  # pooled buffers go after a few seconds
            eventually(lambda: not leaks())
        assert leaks() == []

    def strike(self, how, whom):
        kernel = self.kernel
        kernel.run("work.recover()")
        node = psutil.Process(kernel.node_pid)
        self.stop.unlink(missing_ok=True)
        kernel.finish(cell := kernel.start("work.run()"), until=lambda cell: cell.stdout)
        time.sleep(self.random.uniform(0, 0.05))  # not a wait: it picks the moment of the fault
        victim = self.victim = eventually(lambda: self.choose(whom, node))
        with suppress(psutil.NoSuchProcess):
            if how == "interrupt":
                kernel.manager.interrupt_kernel()
            elif how == "kill":
                victim.kill()
            else:
                victim.suspend()
        time.sleep(self.random.uniform(0, 0.1))
        if (how, whom) == ("kill", "kernel"):
            kernel.restart(now=True)
            return self.begin()
        if how == "freeze" and whom != "kernel" and self.random.random() < 0.5:
            kernel.manager.interrupt_kernel()  # this must free the cell while the victim is frozen
            self.finish(cell, "KeyboardInterrupt")
            return self.thaw(victim, kill=whom != "node" and self.random.random() < 0.5)
        self.thaw(victim)
        if how != "interrupt":
            self.stop.touch()
        self.finish(cell, "KeyboardInterrupt" if how == "interrupt" else None)
        if (how, whom) == ("kill", "node"):
            kernel.run("work.recover()")
            assert kernel.node_pid != node.pid

    def choose(self, whom, node):
        found = {psutil.Process(self.kernel.pid): "kernel"}
        for process in (node, *node.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                found[process] = role(process)
        self.seen |= found.keys()
        victims = [process for process in found if found[process] == whom]
        return victims and self.random.choice(victims)

    def thaw(self, victim, kill=False):
        with suppress(psutil.NoSuchProcess):
            victim.kill() if kill else victim.resume()

    def finish(self, ident, error):
        cell = self.kernel.finish(ident)
        assert cell.error == error, cell.traceback
        assert "Traceback" not in cell.stderr, cell.stderr


@pytest.fixture
def driver(kernel, tmp_path, root):
    yield (driver := Driver(kernel, tmp_path))
    if driver.victim:  # a failure may have left it frozen
        driver.thaw(driver.victim)


def test_faults_cause_no_hang_wrong_answer_repeat_loss_or_leak(driver, kernel, tmp_path):
    faults = [*WEIGHTS][::-1]
    faults += driver.random.choices([*WEIGHTS], WEIGHTS.values(), k=FAULTS - len(faults))
    for number, fault in enumerate(faults):
        print("Fault", number, *fault)
        if fault == ("kill", "kernel") and number:
            driver.check_for_leaks()
        driver.strike(*fault)
    assert kernel.value("work.missing_from_archive()") == []
    driver.check_for_leaks()
    runs = Counter((tmp_path / "root/runs").read_text().split())
    assert [ticket for ticket, count in runs.items() if count > 1] == []
    deployed = (tmp_path / "deployed").read_text().count("\n")
    print(f"{Counter(faults)}\n{len(runs):,} calls ran once each, and {deployed:,} deployments")
