"""A Ray cluster of two network namespaces, joined to each other and to nothing else."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from helpers import run_script

HEAD, OTHER = "10.77.0.1", "10.77.0.2"
SETTINGS = {
    # "0" refuses a second machine, even on Linux. Ray now looks for a route out, and finds none.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_timeout_ms": "2000",
}


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


def remove(namespace):
    """Only this test starts processes in its namespaces."""
    while pids := ip("netns", "pids", namespace).split():
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
    ip("netns", "delete", namespace)


@pytest.fixture
def machines():
    pytest.importorskip("ray")
    if os.getuid():
        pytest.skip("needs privileges: only root can make network namespaces")
    if not shutil.which("ip"):
        pytest.skip("needs iproute2")
    names = [f"pulsing-{os.getpid()}-{role}" for role in ("head", "other")]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:  # short, for its sockets
        for name in names:
            try:
                ip("netns", "add", name)
            except subprocess.CalledProcessError as error:
                pytest.skip(f"needs privileges: no network namespaces here: {error.stderr}")
            cleanup.callback(remove, name)
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for name, address in zip(names, (HEAD, OTHER), strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            for device in ("lo", "wire"):
                ip("-n", name, "link", "set", device, "up")
        roles = (
            ["--head", "--include-dashboard=false", f"--temp-dir={folder}", "--num-cpus=0"],
            [f"--address={HEAD}:6379", '--resources={"far": 9}', "--num-cpus=2"],
        )
        for name, address, role in zip(names, (HEAD, OTHER), roles, strict=True):
            command = [Path(sys.executable).with_name("ray"), "start", *role]
            command += [f"--node-ip-address={address}", "--object-store-memory=200000000"]
            start = ["ip", "netns", "exec", name, *command]
            subprocess.run(start, env=os.environ | SETTINGS, check=True, timeout=100)
        yield names


@pytest.mark.timeout(300)
def test_actors_work_across_machines_and_one_is_lost_in_mid_call(machines, tmp_path):
    head, other = machines
    script = f"""
        import os, subprocess, sys, threading, time
        import numpy as np, ray
        ray.init("{HEAD}:6379", _node_ip_address="{HEAD}")

        @pk.remote(placement="ray", resources={{"far": 1}})
        class Model:
            def __init__(self, weights): self.weights = weights
            def score(self, row): return float(self.weights[row].sum())
            def hang(self, watcher): pk.send(watcher, "hanging"); threading.Event().wait()

        def host(name): return pk.request("actors@1", "get", {{"name": name}}).result()["host"]

        weights = pk.shm.share(np.ones((100, 10_000)), readonly=True)
        doomed = Model.spawn(weights, name="doomed")
        anywhere = Model.options(resources={{}}, num_cpus=1, restart="on-failure")
        mover = anywhere.spawn(weights, name="mover")
        assert list(pk.Pool([doomed, mover]).score.map(range(20))) == [10_000] * 20
        assert host("doomed") == host("mover") == "{OTHER}"

        spare = ["start", "--address={HEAD}:6379", "--node-ip-address={HEAD}", "--num-cpus=1"]
        spare += ["--object-store-memory=200000000"]
        subprocess.run([os.path.dirname(sys.executable) + "/ray", *spare], check=True,
                       stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        calls = [actor.hang(pk.current()) for actor in (doomed, mover)]
        assert [pk.receive(timeout=60) for _ in calls] == ["hanging"] * 2
        pids = subprocess.check_output(["ip", "netns", "pids", "{other}"], text=True).split()
        subprocess.run(["kill", "-9", *pids])

        for call in calls:
            assert "lost by Ray" in str(call.exception(60)), call.exception()
        assert isinstance(doomed.score(0).exception(60), pk.ActorDied)
        assert mover.score(0).result(60) == 10_000
        assert host("mover") == "{HEAD}"
        while any(m["Alive"] and "far" in m["Resources"] for m in ray.nodes()):
            time.sleep(0.1)  # a closed socket can fail the calls before Ray misses the heartbeats
        try:
            Model.spawn(weights)
        except pk.ServiceError as error:
            print(error)
    """
    done = run_script(script, tmp_path, ["ip", "netns", "exec", head], **SETTINGS)
    assert "no machine of the Ray cluster has {'far': 1.0}" in done.stdout
