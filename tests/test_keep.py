"""What `keep=True` holds through a kernel's restart or crash, and what it refuses to adopt."""

import os
import signal

import pytest
from helpers import eventually, family, wait_for_exit

NOTEBOOK = """
    import os
    SCALE = 2
    def load(path): return len(path) * SCALE
    @pk.remote(keep=True)
    class Model:
        def __init__(self, path):
            open("loads", "a").write("x")
            self.weights, self.calls = load(path), 0
        def predict(self): self.calls += 1; return self.weights, self.calls, os.getpid()
    model = Model.spawn("abc", name="model")
"""


def restart(kernel, how):
    if how == "kill":
        os.kill(kernel.pid, signal.SIGKILL)
    kernel.restart(now=how == "kill")


@pytest.mark.parametrize(
    ("name", "how"), [("pulsing", "restart"), ("pulsing", "kill"), ("python3", "kill")]
)
def test_run_all_after_a_restart_skips_the_load(start_kernel, tmp_path, name, how):
    kernel = start_kernel(name)
    kernel.run(NOTEBOOK)
    _, _, pid = kernel.value("model.predict().result()")
    kernel.run("""
        other = Model.options(keep=False).spawn("d", name="other")
        pk.shm.publish("kept", pk.shm.zeros(3) + 7, keep=True)
        pk.shm.publish("passing", pk.shm.zeros(3))
    """)
    _, _, other = kernel.value("other.predict().result()")
    restart(kernel, how)
    wait_for_exit(other)

    kernel.run(NOTEBOOK.replace("self.calls += 1", 'print("new"); self.calls += 10'))
    cell = kernel.run("model.predict().result()")
    assert (cell.text, cell.stdout) == (repr((6, 11, pid)), "new\n")
    assert (tmp_path / "loads").read_text() == "xx"
    assert kernel.value('pk.shm.open("kept").tolist()') == [7, 7, 7]
    assert "NOT_FOUND" in kernel.attempt('pk.shm.open("passing")').traceback

    processes = family(kernel.node_pid)
    kernel.manager.shutdown_kernel()
    wait_for_exit(*processes)


def test_a_stale_actor_is_never_adopted(kernel):
    kernel.run(NOTEBOOK)
    _, _, pid = kernel.value("model.predict().result()")
    kernel.restart()
    for old, new, culprit in [
        ('"abc"', '"abcd"', "argument path"),
        ("SCALE = 2", "SCALE = 3", "the variable load"),
        ("* SCALE", "+ SCALE", "the variable load"),
        ("load(path), 0", "load(path), 1", "Model.__init__"),
        ("keep=True", "keep=True, concurrency=2", "option concurrency"),
    ]:
        refusal = kernel.attempt(NOTEBOOK.replace(old, new)).traceback
        assert culprit in refusal.partition("Changed: ")[2]
        assert "replace=True" in refusal
    assert kernel.value('pk.resolve("model").predict().result()') == (6, 2, pid)
    kernel.run(NOTEBOOK.replace('"abc"', '"abcd", replace=True'))
    assert kernel.value("model.predict().result()")[:2] == (8, 1)
    wait_for_exit(pid)


def test_equal_arrays_sets_and_objects_are_the_same_arguments_in_a_new_kernel(kernel):
    notebook = """
        import dataclasses, pathlib, numpy as np
        @dataclasses.dataclass
        class Config:
            labels: set
            folder: pathlib.Path
        @pk.remote(keep=True)
        class Index:
            def __init__(self, config, table): self.config, self.n = config, 0
            def same(self, config): self.n += 1; return self.n, config.labels == self.config.labels
        config = Config(set("abcdefgh"), pathlib.Path("data"))
        Index.spawn(config, np.arange(100_000), name="index").same(config).result()
    """
    assert kernel.value(notebook) == (1, True)
    kernel.restart()
    assert kernel.value(notebook) == (2, True)
    assert (
        "argument table" in kernel.attempt(notebook.replace("(100_000)", "(1, 100_001)")).traceback
    )


def test_kept_actors_end_when_no_kernel_comes_back(start_kernel):
    kernel = start_kernel(PULSING_KEEP_SECONDS="0.5")
    kernel.run(NOTEBOOK + "    await model")
    processes = family(kernel.node_pid)
    os.kill(kernel.pid, signal.SIGKILL)
    wait_for_exit(*processes)
    assert eventually(lambda: not kernel.manager.is_alive())


def test_another_notebook_does_not_adopt_a_kept_actor(start_kernel):
    first, second = start_kernel(), start_kernel()
    first.run(NOTEBOOK)
    _, _, pid = first.value("model.predict().result()")
    os.kill(first.pid, signal.SIGKILL)
    second.run(NOTEBOOK)
    assert second.value("model.predict().result()")[1:] != (2, pid)
    first.restart(now=True)
    assert first.value('pk.resolve("model").predict().result()') == (6, 2, pid)
