"""What is particular to placement="ray". The contract suite covers the rest."""

import os
import signal
import sys

import numpy as np
import pytest
from helpers import eventually, family, file_behind, run_script, wait_for_exit

import pulsing_kernel as pk


@pytest.fixture
def runner_class(local_ray, node):
    @pk.remote(placement="ray")
    class Runner:
        def __init__(self, held=None):
            self.held = held

        def run(self, function, *args):
            return function(*args)

        def inspect(self, function):
            return function(self.held)

    return Runner


def crossed():
    return pk.request("metrics@1", "transport").result()["network_bytes"]


@pytest.mark.skipif(
    " " in sys.executable, reason="Ray cannot run a Python with a space in its path"
)
def test_it_appears_with_its_host_and_takes_its_options(runner_class, capsys):
    runner = runner_class.options(env={"GREETING": "héllo"}, threads=1, num_cpus=0.5).spawn(
        name="r"
    )
    settings = runner.run(lambda: (os.environ["GREETING"], os.environ["OMP_NUM_THREADS"]))
    assert settings.result() == ("héllo", "1")
    runner.run(print, "from afar").result()
    assert capsys.readouterr().out.endswith("from afar\n")
    record = pk.request("actors@1", "get", {"name": "r"}).result()
    assert (record["placement"], record["host"]) == ("ray", "127.0.0.1")
    assert record["pid"] == runner.run(os.getpid).result()
    assert pk.request("metrics@1", "snapshot").result()["actors"][0]["calls"] == 3
    os.kill(record["pid"], signal.SIGKILL)
    with pytest.raises(pk.ActorDied, match="lost by Ray"):
        runner.run(int).result(60)


def test_a_read_only_array_is_stored_once_and_read_in_place(runner_class):
    def mapping(array):
        return "plasma" in file_behind(array), array.flags.writeable, float(array[-1])

    weights = pk.shm.share(np.arange(2_000_000.0), readonly=True)
    small = pk.shm.share(np.arange(50_000.0), readonly=True)
    before = crossed()
    runner = runner_class.spawn(weights)
    assert runner.inspect(mapping).result() == (True, False, 1_999_999)
    for end in range(10, 20):
        assert runner.run(mapping, weights[:end:1][::-1]).result() == (True, False, 0)
        assert runner.run(mapping, small).result() == (True, False, 49_999)
    assert 0 < crossed() - before - weights.nbytes - small.nbytes < 300_000

    pk.shm.publish("weights", weights)
    assert runner.run(lambda: pk.shm.open("weights")[5]).result() == 5
    pk.shm.unpublish("weights")
    local = runner_class.options(placement="process").spawn()
    relayed = local.run(lambda far, a, b: far.run(np.dot, a, b).result(), runner, small, small + 0)
    assert relayed.result() == small @ small


def test_an_ordinary_array_leaves_the_store_after_its_call(runner_class, local_ray):
    def megabytes_used():
        whole, free = local_ray.cluster_resources(), local_ray.available_resources()
        return (whole["object_store_memory"] - free["object_store_memory"]) / 1e6

    runner = runner_class.spawn()
    assert runner.run(len, "").result() == 0
    assert runner.run(len, np.ones(100_000_000, "u1")).result() == 100_000_000
    _later = local_ray.put(np.ones(40_000_000, "u1"))  # a figure that has this is not stale
    eventually(lambda: 40 <= megabytes_used() < 100)


def test_a_writable_shared_array_is_refused_on_every_way_there(runner_class):
    runner, shared = runner_class.spawn(), pk.shm.zeros(10)
    local = runner_class.options(placement="process").spawn()
    pk.shm.publish("shared", shared)
    for attempt in (
        lambda: runner.run(len, {"nested": shared[2:]}),
        lambda: runner_class.spawn(shared),
        lambda: runner.run(lambda: pk.shm.zeros(3)).result(),
        lambda: runner.run(lambda: pk.shm.open("shared")).result(),
        lambda: local.run(lambda far, a: far.run(len, a).result(), runner, shared).result(),
    ):
        with pytest.raises((pk.Unsendable, pk.ServiceError), match="readonly=True"):
            attempt()
    pk.shm.unpublish("shared")
    assert runner.run(len, shared.copy()).result() == 10


def test_what_no_machine_has_is_refused_at_once(runner_class):
    with pytest.raises(pk.ServiceError, match=r"no machine .* has \{'GPU': 99.0\}"):
        runner_class.options(num_gpus=99).spawn()
    with pytest.raises(ValueError, match="Ray is connected to"):
        runner_class.options(address="127.0.0.1:1").spawn()


def test_a_full_cluster_is_not_waited_for_without_end(runner_class, monkeypatch, capsys):
    from pulsing_kernel.ray_engine import bridge

    greedy = runner_class.options(num_cpus=2)
    (first := greedy.spawn()).run(int).result()
    monkeypatch.setattr(bridge, "NOTE_SECONDS", 0)
    monkeypatch.setattr(bridge, "WAIT_SECONDS", 3)
    with pytest.raises(pk.ActorDied, match="no room for"):
        greedy.spawn().run(int).result(60)
    assert "is waiting for room" in capsys.readouterr().err
    assert first.run(int).result() == 0


def test_a_notebook_joins_by_address_and_its_actors_end_with_it(local_ray, kernel):
    address = local_ray.get_runtime_context().gcs_address
    kernel.run(f"""
        @pk.remote(placement="ray", address={address!r})
        class Far:
            def pid(self): return __import__("os").getpid()
            def fail(self):
                print("about to fail")
                return 1 / 0  # in a cell
        far = Far.spawn()
    """)
    cell = kernel.attempt("far.fail().result()")
    assert (cell.stdout, "1 / 0  # in a cell" in cell.traceback) == ("about to fail\n", True)
    assert "127.0.0.1" in kernel.run("%pulsing actors").text
    assert "went through Ray" in kernel.run("%pulsing metrics").text
    first = kernel.value("far.pid().result()")
    kernel.run("import ray; ray.shutdown()")
    assert "disconnected from Ray" in kernel.attempt("far.pid().result(30)").traceback
    processes = (
        first,
        kernel.value("far = Far.spawn(); far.pid().result()"),
        *family(kernel.node_pid),
    )
    os.kill(kernel.pid, signal.SIGKILL)
    wait_for_exit(*processes)


def test_without_a_cluster_the_error_says_what_to_do(tmp_path):
    pytest.importorskip("ray")
    script = """
        try:
            pk.remote(dict, placement="ray").spawn()
        except pk.ServiceError as error:
            print(error, __import__("ray").is_initialized())
    """
    assert 'address="HOST:PORT". False' in run_script(script, tmp_path, RAY_ADDRESS="").stdout


def test_without_ray_the_error_says_what_to_do(node, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    advice = "use Python 3.14" if sys.version_info >= (3, 15) else "pip install ray"
    with pytest.raises(ModuleNotFoundError, match=advice):
        pk.remote(dict, placement="ray").spawn()
