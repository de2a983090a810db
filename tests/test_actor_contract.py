"""What every placement promises."""

import asyncio
import gc
import inspect
import sys
import threading
import time
import traceback
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from helpers import eventually

import pulsing_kernel as pk
from pulsing_kernel.client import connection


class Odd(Exception):
    def __init__(self, code, *, detail):
        super().__init__(f"{code}: {detail}")
        self.code = code


class Counter:
    def __init__(self, value=0):
        self.value = value
        self.log = []

    def add(self, n: int = 1) -> int:
        """Add to the value."""
        self.value += n
        return self.value

    def echo(self, value):
        return value

    def note(self, entry):
        self.log.append(entry)

    def notes(self):
        return self.log

    def fail(self):
        raise Odd(7, detail="on purpose")

    def spin(self, watcher):
        """Runs until it is interrupted."""
        try:
            pk.send(watcher, "spinning")
            while True:
                time.sleep(0.001)
        finally:
            self.log.append("interrupted")

    def count(self, n):
        try:
            for i in range(n):
                self.value = i
                yield i
        finally:
            self.log.append("closed")

    def count_then_fail(self):
        yield 1
        raise KeyError("late")

    def squares(self, n):
        return (i * i for i in range(n))

    def call(self, other, method, *args):
        return getattr(other, method)(*args).result()

    def take(self, match=None):
        return pk.receive(match, timeout=30)

    def me(self):
        return pk.current()

    def leave(self, code):
        sys.exit(code)

    def fill(self, array, value):
        array[...] = value
        return array


class Async:
    def __init__(self):
        self.now = self.most = 0
        self.log = []

    async def on_start(self):
        self.event = asyncio.Event()

    async def overlap(self):
        self.now += 1
        self.most = max(self.most, self.now)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        self.now -= 1
        return self.most

    async def wait(self, watcher):
        try:
            pk.send(watcher, "waiting")
            await self.event.wait()
        finally:
            self.log.append("left")
        return "released"

    async def release(self):
        self.event.set()

    async def count(self, n):
        try:
            for i in range(n):
                yield i
        finally:
            self.log.append("closed")

    async def call(self, other, method, *args):
        return await getattr(other, method)(*args)

    def notes(self):
        return self.log


@pytest.fixture(params=["process", "kernel", "ray"])
def placement(request, node):
    if request.param == "ray":
        request.getfixturevalue("local_ray")
    return request.param


@pytest.fixture
def remote(placement):
    return lambda cls, **options: pk.remote(cls, placement=placement, **options)


@pytest.fixture
def counter(remote):
    return remote(Counter).spawn(10)


def names():
    return [actor["name"] for actor in pk.request("actors@1", "list").result()["actors"]]


def spinning(actor):
    call = actor.spin(pk.current())
    assert pk.receive(timeout=30) == "spinning"
    return call


def test_calls_run_in_order_and_keep_state(counter):
    counter.add.tell(5)
    assert pk.gather([counter.add() for _ in range(3000)]).result() == list(range(16, 3016))


def test_calls_can_be_awaited_in_every_way(remote):
    async def main():
        counter = await remote(Counter).spawn(name="awaited")
        assert await pk.resolve("awaited") is counter
        assert await counter.add() == 1
        assert await asyncio.gather(counter.add(), counter.add()) == [2, 3]
        assert await asyncio.wait_for(counter.add(), 30) == 4
        assert await pk.gather([counter.add()]) == [5]
        return sorted(
            [await call async for call in pk.as_completed([counter.add(), counter.add()])]
        )

    assert asyncio.run(main()) == [6, 7]


def test_many_threads_and_loops_share_one_handle(counter):
    async def awaited():
        return [await counter.add() for _ in range(200)]

    def work(index):
        return asyncio.run(awaited()) if index % 2 else [counter.add().result() for _ in range(200)]

    with ThreadPoolExecutor(8) as threads:
        batches = list(threads.map(work, range(8)))
    assert all(batch == sorted(batch) for batch in batches)
    assert sorted(value for batch in batches for value in batch) == list(range(11, 1611))


def test_a_callback_runs_with_no_waiter_and_may_block(counter):
    seen, called = [], threading.Event()
    counter.add().add_done_callback(
        lambda c: (seen.append(counter.add(c.result()).result()), called.set())
    )
    assert called.wait(30)
    assert seen == [22]


def test_an_exception_keeps_its_type_and_frames_and_the_actor_lives(counter):
    with pytest.raises(Odd, match="7: on purpose") as caught:
        counter.fail().result()
    assert caught.value.code == 7
    assert 'raise Odd(7, detail="on purpose")' in "".join(traceback.format_exception(caught.value))
    with pytest.raises(TypeError, match="positional argument"):
        counter.add(1, 2).result()
    assert counter.add().result() == 11


def test_gather_raises_the_first_failure_at_once_or_returns_them_all(remote, counter):
    stuck = spinning(remote(Counter).spawn())
    with pytest.raises(Odd):
        pk.gather([stuck, counter.fail()]).result(30)
    failure, value = pk.gather([counter.fail(), counter.add()], return_exceptions=True).result()
    assert (type(failure), value) == (Odd, 11)
    assert pk.gather([]).result() == []


def test_a_failed_tell_is_reported(counter, capsys):
    counter.fail.tell()
    counter.add().result()
    assert "Odd: 7: on purpose" in eventually(lambda: capsys.readouterr().err)


def test_a_failing_constructor_is_named_by_every_use(remote):
    class Broken(Counter):
        def __init__(self):
            raise FileNotFoundError("no weights")

    async def ready():
        await broken

    broken = remote(Broken, restart="always").spawn()
    for _ in range(2):
        with pytest.raises(pk.ActorDied, match="failed in __init__: FileNotFoundError") as caught:
            broken.add().result(30)
        assert type(caught.value.__cause__) is FileNotFoundError
    with pytest.raises(FileNotFoundError, match="no weights"):
        asyncio.run(ready())


def test_a_timeout_leaves_the_call_running(counter):
    call = counter.take()
    with pytest.raises(TimeoutError, match="take did not finish"):
        call.result(0.01)
    assert not call.done()
    pk.send(counter, "go on")
    assert call.result(30) == "go on"


def test_cancelling_drops_a_queued_call_and_interrupts_a_running_one(counter):
    running, queued = spinning(counter), counter.add(100)
    assert queued.cancel()
    assert running.cancel()
    with pytest.raises(CancelledError):
        running.result(0)
    assert counter.notes().result(30) == ["interrupted"]
    finished = counter.add()
    assert finished.result() == 11
    assert not finished.cancel()


def test_wait_for_cancels_an_async_method(remote):
    async def main():
        call = actor.wait(pk.current())
        assert pk.receive(timeout=30) == "waiting"
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(call, 0.01)
        return await actor.notes()

    actor = remote(Async).spawn()
    assert asyncio.run(main()) == ["left"]


def test_async_methods_do_not_overlap_by_default(remote):
    actor = remote(Async).spawn()
    assert max(pk.gather([actor.overlap() for _ in range(50)]).result()) == 1


def test_concurrency_overlaps_async_methods(remote):
    actor = remote(Async, concurrency=3).spawn()
    waits = [actor.wait(pk.current()) for _ in range(2)]
    actor.release.tell()
    assert pk.gather(waits).result(30) == ["released"] * 2
    assert [pk.receive(timeout=30) for _ in waits] == ["waiting"] * 2
    assert max(pk.gather([actor.overlap() for _ in range(50)]).result()) <= 3


def test_concurrency_gives_plain_methods_threads_that_can_be_cancelled(remote):
    actor = remote(Counter, concurrency=2).spawn()
    first = spinning(actor)
    assert actor.add().result(30) == 1
    second, queued = spinning(actor), actor.add()
    with pytest.raises(TimeoutError):
        queued.result(0.05)
    first.cancel()
    assert queued.result(30) == 2
    assert not second.done()


def test_a_full_mailbox_slows_the_sender(counter, monkeypatch):
    monkeypatch.setattr(connection, "MAILBOX_CALLS", 20)
    blocker = spinning(counter)
    sender = threading.Thread(target=lambda: [counter.add.tell() for _ in range(100)])
    sender.start()

    def queued():
        (figures,) = pk.request("metrics@1", "snapshot").result()["actors"]
        return figures["queue_depth"]

    eventually(lambda: queued() == 19)
    assert sender.is_alive()
    blocker.cancel()
    sender.join()
    assert counter.add(0).result() == 110


@pytest.mark.parametrize("cls", [Counter, Async])
def test_a_generator_streams_and_closes_when_its_reader_leaves(remote, cls):
    async def read():
        return [i async for i in actor.count(1000)]

    actor = remote(cls).spawn()
    assert list(actor.count(1000)) == asyncio.run(read()) == list(range(1000))
    for i in actor.count(10**9):
        if i == 5:
            break
    eventually(lambda: actor.notes().result() == ["closed"] * 3)


def test_a_stream_waits_for_its_reader_and_lets_other_calls_in(counter):
    stream = counter.count(10**9)
    assert next(stream) == 0
    assert counter.add(0).result(30) == 255
    assert [next(stream) for _ in range(1000)] == list(range(1, 1001))
    stream.close()
    assert list(stream) == []


def test_a_stream_gives_its_items_before_its_error(counter):
    stream = counter.count_then_fail()
    assert next(stream) == 1
    with pytest.raises(KeyError, match="late"):
        next(stream)


def test_a_returned_generator_is_a_stream_too(counter):
    assert list(counter.squares(4).result()) == [0, 1, 4, 9]
    assert counter.count(3).result() == [0, 1, 2]


def test_arguments_and_results_are_values(counter):
    entry = ["before"]
    counter.note.tell(entry)
    entry[0] = "after"
    counter.notes().result().clear()
    assert counter.notes().result() == [["before"]]


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_an_ordinary_array_is_the_receivers_own(counter, size):
    array = np.zeros(size)
    array.flags.writeable = False
    assert counter.fill(array, 1).result().sum() == size
    assert not array.any()


def test_a_handle_offers_the_public_methods(counter):
    assert {"add", "count"} <= set(dir(counter))
    assert str(inspect.signature(counter.add)) == "(n: int = 1) -> int"
    assert counter.add.__doc__ == "Add to the value."
    with pytest.raises(AttributeError, match="Did you mean 'add'"):
        counter.ad()
    with pytest.raises(AttributeError, match="would not reach the actor"):
        counter.value = 1


def test_handles_pass_between_actors_of_any_placement(counter):
    other = pk.remote(Counter).spawn()
    assert other.call(counter, "add", 1).result(30) == 11
    assert counter.call(other, "add", 2).result(30) == 2
    assert counter.me().result(30) is counter


def test_a_name_reaches_a_constructor_that_declares_it(remote):
    class Named:
        def __init__(self, name):
            self.name = name

        def get(self):
            return self.name

    assert remote(Named).spawn(name="ada").get().result() == "ada"
    assert remote(Named).spawn("given", name="other").get().result() == "given"
    assert remote(Named).resolve("ada").get().result() == "ada"
    with pytest.raises(TypeError, match="is a Named, not a Counter"):
        remote(Counter).resolve("ada")
    with pytest.raises(pk.ServiceError, match="Did you mean 'ada'"):
        pk.resolve("adda")


def test_a_name_is_replaced_only_by_an_actor_that_starts(remote):
    old = remote(Counter).spawn(1, name="model")
    with pytest.raises(pk.ActorDied):
        remote(Counter).spawn(1, 2, 3, name="model").add().result(30)
    assert pk.resolve("model").add().result() == 2
    assert remote(Counter).spawn(100, name="model").add().result() == 101
    eventually(lambda: names() == ["model"])
    with pytest.raises(pk.ActorDied, match="was replaced"):
        old.add().result(30)


def test_an_unnamed_actor_ends_with_its_handle_and_pending_calls(remote):
    call = remote(Counter).spawn().echo(bytes(100_000))
    stream = remote(Counter).spawn().count(1000)
    gc.collect()
    assert (len(call.result()), sum(stream)) == (100_000, 499_500)
    eventually(lambda: not names())


def test_an_unnamed_actor_lives_on_once_its_handle_has_left_the_process(remote):
    holder = pk.remote(Counter).spawn()
    holder.note(remote(Counter).spawn(5)).result()
    gc.collect()
    assert holder.notes().result()[0].add().result() == 6


def test_stop_finishes_what_was_sent_and_runs_the_hook(remote, tmp_path):
    class Saver(Counter):
        def on_stop(self):
            (tmp_path / "saved").write_text(str(self.value))

    saver = remote(Saver).spawn()
    for _ in range(500):
        saver.add.tell()
    pk.stop(saver, timeout=30)
    assert (tmp_path / "saved").read_text() == "500"
    with pytest.raises(pk.ActorDied, match="was stopped"):
        saver.add().result(30)
    pk.stop(saver)


def test_stop_interrupts_a_call_that_does_not_end(counter):
    calls = [spinning(counter), counter.add()]
    pk.stop(counter, timeout=0)
    assert [type(call.exception(30)) for call in calls] == [pk.ActorDied] * 2


def test_restart_runs_the_constructor_again_and_keeps_handles(counter):
    holder = pk.remote(Counter).spawn()
    assert holder.call(counter, "add").result() == 11
    pk.restart(counter)
    assert counter.add().result() == 11
    assert holder.call(counter, "add").result() == 12


@pytest.mark.parametrize(
    ("policy", "code", "restarted"),
    [("never", 1, False), ("on-failure", 1, True), ("on-failure", 0, False), ("always", 0, True)],
)
def test_restart_policies(remote, capsys, policy, code, restarted):
    actor = remote(Counter, restart=policy, backoff=0).spawn(name="worker")
    actor.add.tell(5)
    with pytest.raises(pk.ActorDied, match=rf"sys.exit\({code}\)"):
        actor.leave(code).result(30)
    assert actor.add().exception(30) is None if restarted else actor.add().exception(30)
    assert ("Restart 1 of 5" in capsys.readouterr().err) == restarted
    assert not restarted or actor.add(0).result() == 1


def test_restarts_back_off_and_run_out(remote, capsys):
    actor = remote(Counter, restart="on-failure", max_restarts=3, backoff=0.02).spawn()
    pk.monitor(actor)
    start = time.monotonic()
    for _ in range(4):
        actor.leave(1).exception(30)
    assert pk.receive(pk.Down, timeout=30) == pk.Down(actor, "called sys.exit(1)")
    assert time.monotonic() - start >= 0.02 + 0.04 + 0.08
    assert "It has used its 3 restarts" in capsys.readouterr().err


def test_upgrade_keeps_state_and_handles_and_outlasts_a_restart(counter):
    class Better(Counter):
        def on_upgrade(self):
            self.step = 100

        def leap(self):
            return self.add(getattr(self, "step", 1000))

    holder = pk.remote(Counter).spawn()
    assert holder.call(counter, "add").result() == 11
    before = pk.request("actors@1", "list").result()["actors"][0]["pid"]
    pk.upgrade(counter, Better)
    assert counter.leap().result() == 111
    assert holder.call(counter, "leap").result() == 211
    assert pk.request("actors@1", "list").result()["actors"][0]["pid"] == before
    pk.restart(counter)
    assert counter.leap().result() == 1010


@pytest.mark.parametrize("is_async", [False, True])
def test_a_failed_upgrade_changes_nothing(counter, is_async):
    def migrate(self):
        self.value, self.extra = -1, 1
        raise ValueError("cannot migrate")

    async def migrate_async(self):
        migrate(self)

    hook = migrate_async if is_async else migrate
    with pytest.raises(ValueError, match="cannot migrate"):
        pk.upgrade(counter, type("Worse", (), {"on_upgrade": hook, "other": migrate}))
    assert counter.add().result() == 11
    assert not hasattr(counter, "other")


def test_selective_receive_leaves_the_rest_in_order(counter):
    for message in (1, "two", 3.0, 4):
        pk.send(counter, message)
    taken = [counter.take(float), counter.take(lambda m: m == 4), counter.take(), counter.take()]
    assert pk.gather(taken).result(30) == [3.0, 4, 1, "two"]
    with pytest.raises(TimeoutError):
        pk.receive(timeout=0)
    with pytest.raises(TypeError, match="no receive"):
        pk.ask(counter, "anyone?")


def test_a_receive_method_gets_messages_as_they_come(remote):
    class Adder(Counter):
        def receive(self, message):
            return self.add(message)

    adder = remote(Adder).spawn()
    pk.send(adder, 2)
    assert pk.ask(adder, 3).result() == 5


def test_an_actor_can_monitor_another(remote, counter):
    class Watcher(Counter):
        def watch(self, other):
            pk.monitor(other)

    watcher = remote(Watcher).spawn()
    watcher.watch(counter).result()
    pk.stop(counter)
    assert watcher.take().result(30).reason == "was stopped"
    watcher.watch(counter)
    assert watcher.take().result(30).reason == "was stopped"


@pytest.mark.parametrize("cls", [Counter, Async])
def test_a_cycle_of_waits_is_an_error_that_names_it(remote, cls):
    a, b = remote(cls).spawn(name="a"), remote(cls).spawn(name="b")
    with pytest.raises(pk.Deadlock, match=r"a\.call -> a\."):
        a.call(a, "notes").result(30)
    with pytest.raises(pk.Deadlock, match=r"a\.call -> b\.call -> a|b\.call -> a\.call -> b"):
        a.call(b, "call", a, "notes").result(30)
    assert a.notes().result(30) == b.notes().result(30) == []


def test_two_calls_that_meet_head_on_are_a_deadlock_too(remote):
    class Polite(Counter):
        def meet(self, other):
            pk.send(other, "here")
            pk.receive(timeout=30)
            return other.add().result()

    a, b = remote(Polite).spawn(), remote(Polite).spawn()
    results = pk.gather([a.meet(b), b.meet(a)], return_exceptions=True).result(30)
    assert sorted(type(result).__name__ for result in results) == ["Deadlock", "int"]


def test_a_free_slot_is_no_deadlock(remote):
    actor = remote(Counter, concurrency=2).spawn()
    call = actor.call(actor, "take")
    with pytest.raises(TimeoutError):
        call.result(0.2)
    pk.send(actor, "now")
    assert call.result(30) == "now"


def test_a_pool_maps_in_order_with_errors_by_item(remote):
    pool = remote(Counter).pool(3)
    assert list(pool.echo.map(range(500))) == list(range(500))
    results = list(pool.add.map([0, "x", 0], return_exceptions=True))
    assert [type(result) for result in results] == [int, TypeError, int]
    with pytest.raises(TypeError, match="item 1 of the map"):
        list(pool.add.map([0, "x", 0]))


def test_a_pool_calls_the_least_busy_and_resizes(remote):
    pool = remote(Counter).pool(2, 5)
    stuck = spinning(pool[0])
    assert [pool.add().result(30) for _ in range(4)] == [6, 7, 8, 9]
    stuck.cancel()
    pool.resize(4)
    assert pool.add.broadcast(0).result() == [5, 9, 5, 5]
    pk.stop(pool[1])
    assert set(pool.add.map([0] * 20)) == {5}
    pool.resize(2)
    assert (pool.add.broadcast(0).result(), len(names())) == ([5, 5], 2)
    pk.stop(pool)
    assert not names()


def test_map_reads_its_input_lazily_and_shows_progress(remote, capsys):
    import itertools

    pool = remote(Counter).pool(2)
    assert list(itertools.islice(pool.echo.map(itertools.count()), 5)) == [0, 1, 2, 3, 4]
    list(pool.echo.map(range(7), progress=True))
    assert "7/7" in capsys.readouterr().err
