"""Plain messages that wait for `pk.receive`."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any

from pulsing_kernel.protocol.frames import RESULT
from pulsing_kernel.runtime.job import Job
from pulsing_kernel.transport.call import SLICE

CAPACITY = 100_000  # messages past this are acknowledged only when taken, which slows the sender


class Messages:
    def __init__(self) -> None:
        self._waiting: dict[int, Job] = {}  # by arrival number
        self._first = 0
        self._count = 0
        self._owed: set[int] = set()
        self._changed = threading.Condition(threading.Lock())
        self._scanning = threading.RLock()

    def put(self, job: Job) -> None:
        with self._changed:
            full = len(self._waiting) >= CAPACITY
            if full:
                self._owed.add(self._count)
            self._waiting[self._count] = job
            self._count += 1
            self._changed.notify_all()
        if not full:
            job.caller.reply(job, RESULT, None)

    def take(self, match: Callable[[Any], object] | None, timeout: float | None) -> Any:
        """Remove and return the first message that `match` accepts."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        for number in itertools.count(self._first):
            with self._changed:
                while number == self._count:
                    left = deadline - time.monotonic()
                    if left <= 0:
                        raise TimeoutError(f"no matching message came within {timeout} s")
                    self._changed.wait(min(left, SLICE))
            with self._scanning:
                if (job := self._waiting.get(number)) is None:
                    continue
                if job.items is None:
                    try:
                        job.items = job.caller.open(job)[1]
                    except Exception:  # it would fail every later receive too
                        self._remove(number, job)
                        raise
                if match is None or match(job.items[0]):
                    self._remove(number, job)
                    return job.items[0]
        raise AssertionError

    def _remove(self, number: int, job: Job) -> None:
        with self._changed:
            del self._waiting[number]
            while self._first < self._count and self._first not in self._waiting:
                self._first += 1
        if number in self._owed:
            self._owed.discard(number)
            job.caller.reply(job, RESULT, None)
