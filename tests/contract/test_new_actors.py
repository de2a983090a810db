"""A new actor can be used from another process, even before the node has read its spawn."""

import os
import signal
import threading

import psutil
import pytest
from helpers import eventually
from subjects import Counter, names

import pulsing_kernel as pk


class User:
    def start(self, use, actor):
        """Returns once the request that `use` makes first is on its way to the node."""
        from pulsing_kernel.transport import attachment

        channel, sent = attachment.current.link.channel, threading.Event()
        send = channel.send
        channel.send = lambda *frame: (send(*frame), sent.set())[0]
        self.outcome = []
        self.thread = threading.Thread(target=lambda: self.outcome.append(use(actor)))
        self.thread.start()
        assert sent.wait(30)

    def on_start(self):
        pk.current()  # the first use asks the node

    def ping(self):
        pk.request("runtime@1", "ping")

    def finish(self):
        self.thread.join(30)
        return self.outcome


def call(actor):
    return actor.add().result(30)


def wait(actor):
    import asyncio

    async def ready():
        return await actor

    return call(asyncio.run(ready()))


def resolve(actor):
    return call(pk.resolve("model"))


def monitor(actor):
    pk.monitor(actor)
    pk.stop(actor)
    return pk.receive(timeout=30).reason


def restart(actor):
    pk.restart(actor)
    return call(actor)


def stop(actor):
    pk.stop(actor)
    return names().count("model")


@pytest.mark.parametrize(
    ("use", "expected"),
    [(call, 6), (wait, 6), (resolve, 6), (restart, 6), (monitor, "was stopped"), (stop, 0)],
)
def test_another_process_can_use_an_actor_that_the_node_has_yet_to_hear_of(remote, use, expected):
    user = pk.remote(User).spawn()
    assert call(remote(Counter).spawn(100, name="model" if use is resolve else "other")) == 101
    user.ping().result(30)
    node = psutil.Process(pk.request("runtime@1", "node_info").result()["pid"])
    os.kill(node.pid, signal.SIGSTOP)
    try:
        eventually(lambda: node.status() == psutil.STATUS_STOPPED)
        user.ping().result(30)  # so that the node reads this link first
        remote(Counter).spawn()  # and stops reading the other at this spawn's descriptors
        user.start(use, remote(Counter).spawn(5, name="model")).result(30)
    finally:
        os.kill(node.pid, signal.SIGCONT)
    assert user.finish().result(60) == [expected]
