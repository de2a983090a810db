"""The generations that one evaluator has scored, and the choice of a parent among them."""

import bisect
import dataclasses
import math
import random
from collections import defaultdict, deque
from collections.abc import Iterable

from pulsing_kernel.extensions.records import Generation

_FAILURES = 3  # that a parent is told of
_EXPLORE = 0.1  # the share of parents that are drawn evenly from all


class Population:
    def __init__(self, archived: Iterable[Generation], first: Generation, seed: object) -> None:
        """`first` is the parent while nothing has a score."""
        self.ranked: list[Generation] = []  # best first; of equals, the older
        self._first = first
        self._random = random.Random(None if seed is None else repr(seed))
        self._failures = defaultdict[int | None, deque[str]](lambda: deque(maxlen=_FAILURES))
        for generation in archived:
            self.add(generation)

    @property
    def best(self) -> Generation | None:
        return self.ranked[0] if self.ranked else None

    def add(self, generation: Generation) -> None:
        if generation.state in ("rejected", "rolled_back"):
            self.blame(generation.parent, generation.error or generation.state)
        elif generation.score is not None:
            bisect.insort(self.ranked, generation, key=lambda g: (-(g.score or 0), g.number))

    def blame(self, parent: int | None, failure: str) -> None:
        self._failures[parent].append(failure)

    def choose(self) -> Generation:
        """Mostly by a power law over ranks: the best often, and a weak one now and then."""
        if not (count := len(self.ranked)):
            parent = self._first
        elif self._random.random() < _EXPLORE:
            parent = self._random.choice(self.ranked)
        else:
            draw = self._random.random() * (1 - 1 / math.sqrt(count + 1))
            parent = self.ranked[min(int((1 - draw) ** -2) - 1, count - 1)]
        return dataclasses.replace(parent, failures=tuple(self._failures[parent.number]))
