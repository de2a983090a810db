"""What a process of its own adds: isolation, surroundings, caps and honest reports of death."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from helpers import Gate, eventually, family, run_script, wait_for_exit

import pulsing_kernel as pk
from pulsing_kernel.transport.launch import launch

pytestmark = pytest.mark.usefixtures("node")


@pk.remote
class Runner:
    def run(self, function, *args):
        return function(*args)


def run(function, *args, **options):
    return Runner.options(**options).spawn().run(function, *args).result(60)


def node_pid():
    return pk.request("runtime@1", "node_info").result()["pid"]


def test_a_crash_gives_its_cause_and_last_lines_and_spares_the_others():
    def crash():
        print("from Python")
        os.write(2, b"from C\n")
        ctypes.string_at(0)

    bystander = Runner.spawn()
    with pytest.raises(pk.ActorDied, match="SIGSEGV") as caught:
        run(crash)
    assert all(line in caught.value.logs for line in ("from Python", "from C", "in crash"))
    assert bystander.run(int).result() == 0


def test_a_killed_call_is_not_run_again_after_a_restart(tmp_path):
    gate, marks = Gate(tmp_path / "gate"), tmp_path / "marks"
    runner = Runner.options(restart="on-failure", backoff=0).spawn()
    pid = runner.run(os.getpid).result()
    call = runner.run(lambda: (marks.open("a").write("x"), gate.wait()))
    with gate.reached():
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(pk.ActorDied, match="SIGKILL"):
            call.result(30)
    assert runner.run(os.getpid).result() != pid
    assert marks.read_text() == "x"


def test_a_memory_cap_ends_only_the_offender_and_ignores_shared_arrays():
    shared = pk.shm.zeros(300 << 20, "u1")
    capped = Runner.options(memory="150MB").spawn()
    assert capped.run(np.sum, shared).result() == 0
    hog = lambda: (b"x" * (400 << 20), threading.Event().wait())  # noqa: E731
    with pytest.raises(pk.ActorDied, match="over its memory cap of 150 MB"):
        run(hog, memory="150MB")
    assert capped.run(int).result() == 0


def test_an_actor_that_ignores_interrupts_is_killed_with_its_children():
    runner = Runner.spawn()
    pids = runner.run(lambda: (os.getpid(), subprocess.Popen(["sleep", "600"]).pid)).result()
    runner.run(sum, range(10**12))
    pk.stop(runner, timeout=0)
    wait_for_exit(*pids)


def test_a_worker_is_like_a_fresh_child_at_the_moment_of_its_spawn(tmp_path, monkeypatch):
    monkeypatch.setenv("GONE", "1")
    run(int)
    monkeypatch.delenv("GONE")
    monkeypatch.setenv("SET_LATER", "é")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "written_later.py").write_text("VALUE = 3")
    monkeypatch.syspath_prepend(tmp_path)
    previous = os.umask(0o027)
    try:
        seen = run(
            lambda: (
                [os.environ.get(name) for name in ("GONE", "SET_LATER", "EXTRA")],
                (os.getcwd(), os.umask(0), __import__("written_later").VALUE),
            ),
            env={"EXTRA": 1},
        )
    finally:
        os.umask(previous)
    assert seen == ([None, "é", "1"], (str(tmp_path), 0o027, 3))


def test_workers_draw_different_random_numbers():
    draw = lambda: (np.random.random(), __import__("random").random())  # noqa: E731
    assert len({number for _ in range(3) for number in run(draw)}) == 6


def test_threads_reaches_a_blas_that_was_loaded_before_the_fork():
    def blas_threads():
        from threadpoolctl import threadpool_info

        return {library["num_threads"] for library in threadpool_info()}

    assert run(blas_threads, threads=1) == {1}


def test_torch_in_the_caller_does_not_hang_a_new_actor():
    torch = pytest.importorskip("torch")
    matrix = torch.ones(512, 512)
    assert (matrix @ matrix)[0, 0] == run(lambda m: (m @ m)[0, 0].item(), matrix) == 512


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_template_or_spare_is_replaced(fresh_node, victim):
    runner = Runner.spawn()
    worker, node = runner.run(os.getpid).result(), node_pid()
    others = eventually(
        lambda: len(found := sorted(set(family(node)) - {node, worker})) == 2 and found
    )
    os.kill(others[victim], signal.SIGKILL)
    wait_for_exit(others[victim])
    assert [run(int) for _ in range(3)] == [0, 0, 0]
    assert runner.run(os.getpid).result() == worker


def test_an_unpicklable_argument_is_named_with_its_path():
    class Holder:
        def __init__(self):
            self.parts = {"guard": threading.Lock()}

    runner = Runner.spawn()
    with pytest.raises(pk.Unsendable, match=r"function\[1\]\.parts\['guard'\] is a lock"):
        runner.run([0, Holder()])
    with pytest.raises(pk.Unsendable, match=r"result of Runner-\w+\.run: result\.parts"):
        runner.run(Holder).result()
    nested = []
    for _ in range(100_000):
        nested = [nested]
    with pytest.raises(pk.Unsendable, match="nested deeper"):
        runner.run(nested)
    assert runner.run(int).result() == 0


def test_a_captured_lock_is_named_by_variable_and_path(kernel):
    cell = kernel.attempt("""
        import threading, types
        client = types.SimpleNamespace(session=types.SimpleNamespace(lock=threading.Lock()))
        def fetch(): return client
        @pk.remote
        class A:
            def f(self): return fetch()
        A.spawn()
    """)
    assert "client.session.lock is a lock" in cell.traceback


def test_a_large_captured_global_works_with_a_note(kernel):
    cell = kernel.run("""
        import numpy as np
        table = np.ones(62_500_000)
        @pk.remote
        class A:
            def total(self): return float(table.sum())
        A.spawn().total().result()
    """)
    assert cell.text == "62500000.0"
    assert "'table' (500 MB)" in cell.stderr


def test_kernel_placement_takes_what_cannot_be_pickled():
    event = threading.Event()
    run(lambda e: e.set(), event, placement="kernel")
    assert event.is_set()


def test_an_exception_that_cannot_be_pickled_whole_still_arrives():
    def with_a_lock():
        error = ValueError("locked")
        error.lock, error.weights = threading.Lock(), np.ones(100_000)
        raise error

    def of_an_unknown_class():
        module = sys.modules["only_there"] = type(sys)("only_there")
        exec("class Rare(Exception): pass", vars(module))
        raise module.Rare("odd")

    with pytest.raises(ValueError, match="locked") as caught:
        run(with_a_lock)
    assert caught.value.weights.sum() == 100_000
    with pytest.raises(pk.RemoteError, match=r"only_there\.Rare: odd"):
        run(of_an_unknown_class)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"restarts": 1}, "Did you mean 'restart'"),
        ({"restart": "sometimes"}, "must be one of"),
        ({"concurrency": 0}, "from 1 to"),
        ({"memory": "lots"}, "a size such as"),
        ({"env": {"A=B": "1"}}, "environment variable"),
        ({"placement": "kernel", "memory": "1GB"}, 'needs placement="process"'),
        ({"placement": "ray", "keep": True}, 'needs placement="process"'),
        ({"num_gpus": 1}, 'needs placement="ray"'),
        ({"placement": "ray", "resources": {"disk": -1}}, "resources must be"),
        ({"keep": True}, "needs a name"),
        ({"name": "system/core"}, "reserved"),
    ],
)
def test_a_bad_option_is_explained(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Runner.options(**options).spawn()


def test_an_actor_class_explains_itself_and_can_be_subclassed():
    @pk.remote
    class Child(Runner):
        pass

    with pytest.raises(TypeError, match=r"Runner\.spawn"):
        Runner()
    assert Child.spawn().run(abs, -1).result() == 1


def test_what_an_actor_spawned_ends_with_it():
    def adopt_a_child():
        sys.child = Runner.spawn()
        return sys.child.run(os.getpid).result()

    parent = Runner.spawn()
    child = parent.run(adopt_a_child).result()
    pk.stop(parent)
    wait_for_exit(child)


def test_a_script_needs_no_guard_and_leaves_nothing(tmp_path):
    (tmp_path / "queue.py").write_text("raise SystemExit('shadowed')")
    done = run_script(
        """
        import os
        @pk.remote
        class Writer:
            def __init__(self): self.file = open("out.txt", "w")
            def write(self, text): self.file.write(text); print("wrote", text)
            def pids(self): return os.getpid(), os.getppid()
        writer = Writer.spawn()
        print(*writer.pids().result())
        writer.write.tell("last words")
        """,
        tmp_path,
        PYTHONSAFEPATH="1",
    )
    pids, last = done.stdout.splitlines()
    assert not any(psutil.pid_exists(int(pid)) for pid in pids.split())
    assert (last, done.stderr) == ("wrote last words", "")
    assert (tmp_path / "out.txt").read_text() == "last words"


def test_a_forked_child_can_use_its_parents_handles(tmp_path):
    script = """
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        @pk.remote
        class Counter:
            n = 0
            def add(self): self.n += 1; return self.n
        counters = [Counter.spawn(), Counter.options(placement="kernel").spawn()]
        def work(_): return [counter.add().result() for counter in counters]
        work(0)
        with multiprocessing.get_context("fork").Pool(2) as pool: pool.map(work, range(10))
        print(work(0))
    """
    assert run_script(script, tmp_path).stdout == "[12, 12]\n"


def test_interrupts_in_a_tight_loop_lose_no_reply(tmp_path):
    script = """
        import queue, random, signal, threading, time
        @pk.remote
        class Echo:
            def echo(self, x): return x
        echo, calls, main = Echo.spawn(), [], threading.get_ident()
        echo.echo(0).result()
        delays = queue.SimpleQueue()
        def interrupt():
            while True:
                time.sleep(delays.get())
                signal.pthread_kill(main, signal.SIGINT)
        threading.Thread(target=interrupt, daemon=True).start()
        random.seed(0)
        for _ in range(300):
            try:
                delays.put(random.random() / 500)
                while True:
                    calls.append((len(calls), echo.echo(len(calls))))
                    calls[-1][1].result()
            except KeyboardInterrupt:
                pass
        assert all(call.cancelled() or call.result(10) == sent for sent, call in calls)
        print(echo.echo("alive").result(10))
    """
    assert run_script(script, tmp_path).stdout == "alive\n"


def test_an_interrupt_in_a_finalizer_is_not_swallowed(tmp_path):
    script = """
        import signal, threading, weakref
        pk.init()
        try:
            weakref.finalize(set(), lambda: signal.raise_signal(signal.SIGINT))
            for _ in range(3000):
                threading.Event().wait(0.01)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_script(script, tmp_path).stdout == "interrupted\n"


def test_a_pool_of_hundreds_can_be_restarted_and_stopped(node):
    pool = pk.remote(dict, placement="kernel").pool(600)
    pk.restart(pool)
    pk.stop(pool)
    assert "600 ended" in repr(pool)


def test_it_works_on_a_python_that_was_built_for_an_old_c_library_as_condas_is(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        """import fcntl, os
for module in fcntl, os:
    for name in dir(module):
        if "SEAL" in name or name.startswith(("MFD_", "memfd_", "pidfd_")):
            delattr(module, name)"""
    )
    script = """
        import numpy as np
        doubled = pk.Forge().call("python", code="2 * x", variables={"x": np.ones(10_000)}).result()
        print(pk.remote(list).spawn(pk.shm.share(doubled.structured["value"])).pop().result())
    """
    assert run_script(script, tmp_path, PYTHONPATH=str(tmp_path)).stdout == "2.0\n"


def test_a_template_ends_if_its_node_was_gone_before_it_started():
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    near.close()
    with far:
        pid = launch("pulsing_kernel.worker.template", ("json", []), far.fileno(), os.environ)
    wait_for_exit(pid)
    assert os.waitpid(pid, 0)[1] == 0


def test_shutdown_ends_actors_and_the_next_use_starts_again(fresh_node):
    old, first = Runner.spawn(), node_pid()
    pk.shutdown()
    with pytest.raises(pk.ActorDied, match="ended with its node"):
        old.run(int).result(30)
    assert run(int) == 0
    assert node_pid() != first


def test_the_export_list_is_the_public_interface():
    assert all(getattr(pk, name) for name in pk.__all__)
    assert all(getattr(pk.shm, name).__doc__ for name in pk.shm.__all__)
    with pytest.raises(AttributeError):
        pk.nonsense  # noqa: B018


def test_an_actor_that_imports_asyncio_itself_has_an_event_loop(tmp_path):
    script = """
        @pk.remote
        class Client:
            def fetch(self):
                import asyncio
                return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, "answer"))
        print(Client.spawn().fetch().result())
    """
    assert run_script(script, tmp_path).stdout == "answer\n"
