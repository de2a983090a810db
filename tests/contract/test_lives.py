"""What every placement promises of names, supervision, upgrades, messages and pools."""

import gc
import time

import pytest
from helpers import eventually
from subjects import Async, Counter, names, spinning

import pulsing_kernel as pk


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
