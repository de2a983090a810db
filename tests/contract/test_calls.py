"""What every placement promises of calls, streams and handles."""

import asyncio
import inspect
import threading
import traceback
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest
from helpers import eventually
from subjects import Async, Counter, Odd, spinning

import pulsing_kernel as pk
from pulsing_kernel.client import connection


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


def test_an_array_arrives_as_it_was_when_the_call_was_made(counter):
    array, calls = np.zeros(100_000), []
    for number in range(40):  # before the actor has started, then faster than it answers
        array[:] = number
        calls.append(counter.echo(array))
        if number == 10:
            calls[-1].result()
    assert [set(call.result()) for call in calls] == [{number} for number in range(40)]


@pytest.mark.parametrize("end", ["", "é", "\ud800"], ids=["ASCII", "accent", "surrogate"])
def test_a_long_string_arrives_whole(counter, end):
    text = "some text " * 2_000_000 + end
    assert (counter.echo(text).result() == text) is True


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


@pytest.mark.parametrize("concurrency", [1, 2])
def test_a_plain_method_has_an_event_loop_as_a_cell_does(remote, concurrency):
    class Client:
        def fetch(self, run_first=False):
            if run_first:
                asyncio.run(asyncio.sleep(0))
            loop = asyncio.get_event_loop()
            return loop.run_until_complete(asyncio.gather(asyncio.sleep(0, "answer"))), id(loop)

        def close(self):
            asyncio.get_event_loop().close()

    client = remote(Client, concurrency=concurrency).spawn()
    answers, loops = zip(*(client.fetch(n == 1).result() for n in range(3)), strict=True)
    assert answers == (["answer"],) * 3 and len(set(loops)) <= 2 * concurrency - 1
    client.close().result()
    assert client.fetch().result()[0] == ["answer"]
