"""The collector runs finalizers, so another thread can get a turn inside any allocation."""

import textwrap

from helpers import run_script

RACE = """
import gc, threading

spares = []

def race(here, there, allocations):
    "Run `here`, and after so many of its allocations, all of `there` on another thread."
    other = threading.Thread(target=there)

    def give_a_turn(*_):
        gc.callbacks.clear()
        if other.ident is None:
            other.start()
            other.join()

    gc.collect()
    spares.extend(({}, []) for _ in range(100))  # so that the next are really allocated
    gc.callbacks.append(give_a_turn)
    gc.set_threshold(gc.get_count()[0] + allocations)
    here()
    gc.set_threshold(700)
    give_a_turn()
"""


def printed_by(script, folder):
    return run_script(RACE + textwrap.dedent(script), folder, PYTHONMALLOC="debug").stdout


def test_one_thread_can_finish_a_call_at_any_point_while_another_watches_it(tmp_path):
    script = """
        from pulsing_kernel.client.connection import ActorCall

        for _ in range(100):  # after so many, instances share no new attribute names
            ActorCall().name = "worn"
        ActorCall().ident, watched = 0, []
        for allocations in range(12):
            call, watcher = ActorCall(), lambda: watched.append(call.result())
            call.name = "raced"
            race(lambda: call.watch(watcher, False), lambda: call.finish("done"), allocations)
        print(watched.count("done"))
    """
    assert printed_by(script, tmp_path) == "12\n"


def test_two_threads_can_be_the_first_to_use_a_handle(tmp_path):
    script = """
        for allocations in range(20):
            actor = pk.remote(list).spawn()
            race(lambda: actor.append, lambda: actor.copy, allocations)
            actor.append(allocations)
            assert actor.copy().result() == [allocations]
        print("whole")
    """
    assert printed_by(script, tmp_path) == "whole\n"
