"""The collector runs finalizers, so another thread can get a turn inside any allocation."""

from helpers import run_script


def test_one_thread_can_finish_a_call_at_any_point_while_another_watches_it(tmp_path):
    script = """
        import gc, threading
        from pulsing_kernel.client.connection import ActorCall

        def give_a_turn(phase, info):
            gc.callbacks.clear()
            (other := threading.Thread(target=call.finish, args=["done"])).start()
            other.join()

        for _ in range(100):  # after so many, instances share no new attribute names
            ActorCall().name = "worn"
        ActorCall().ident, spares, watched = 0, [], []
        for allocations in range(12):
            call, watcher = ActorCall(), lambda: watched.append(call.result())
            call.name = "raced"
            gc.collect()
            spares += [({}, []) for _ in range(100)]  # so that the next are really allocated
            gc.callbacks.append(give_a_turn)
            gc.set_threshold(gc.get_count()[0] + allocations)
            call.watch(watcher, False)
            gc.callbacks.clear()
            gc.set_threshold(700)
            call.finish("done")
        print(watched.count("done"))
    """
    assert run_script(script, tmp_path, PYTHONMALLOC="debug").stdout == "12\n"
