"""Threads for work that may block, which the reactor must never do."""

import os
import queue
import sys
import threading
from collections.abc import Callable

_IDLE_SECONDS = 5


class Threads:
    """Starts a thread whenever none is idle, up to `limit`. Idle threads end."""

    def __init__(self, name: str, limit: int | None = None) -> None:
        self._name = name
        self._limit = limit
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._count = 0
        self._spare = 0  # idle threads, less the jobs that wait for one

    def submit(self, job: Callable[[], object]) -> None:
        with self._lock:
            self._jobs.put(job)
            if self._spare > 0 or self._count == self._limit:
                self._spare -= 1
                return
            self._count += 1
        threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def _work(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                with self._lock:
                    if self._spare > 0:
                        self._spare -= 1
                        self._count -= 1
                        return
                continue
            try:
                job()
            except BaseException as error:
                sys.excepthook(type(error), error, error.__traceback__)
            del job
            with self._lock:
                self._spare += 1


workers = Threads("pulsing-worker")
callbacks = Threads("pulsing-callbacks", limit=1)  # users' callbacks run in order
