"""The actors that the contract is tested on."""

import asyncio
import sys
import time

import pulsing_kernel as pk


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


def names():
    return [actor["name"] for actor in pk.request("actors@1", "list").result()["actors"]]


def spinning(actor):
    call = actor.spin(pk.current())
    assert pk.receive(timeout=30) == "spinning"
    return call
