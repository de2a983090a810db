"""Finds actors that wait for each other. Each reports its own long waits."""

from typing import NamedTuple


class Wait(NamedTuple):
    job: int
    method: str
    slots: int  # how many calls the waiting actor runs at once
    targets: list[str]


class Waits:
    def __init__(self) -> None:
        self._waits: dict[str, dict[int, Wait]] = {}

    def add(self, actor: str, key: int, wait: Wait) -> list[tuple[str, str]]:
        """Record a wait, unless it can never end. Then give its cycle, as actors and methods."""
        self._waits.setdefault(actor, {})[key] = wait
        stuck = self._stuck_among(self._reachable(actor))
        if actor not in stuck:
            return []
        paths, seen = [[(actor, wait)]], {actor}
        for path in paths:
            for target in stuck.intersection(path[-1][1].targets):
                if target == actor:
                    self.remove(actor, key)
                    return [(member, its.method) for member, its in path]
                if target not in seen:
                    seen.add(target)
                    paths += ([*path, (target, next_)] for next_ in self._waits[target].values())
        return []

    def remove(self, actor: str, key: int | None = None) -> None:
        """Forget one wait, or all of an actor's."""
        waits = self._waits.get(actor, {})
        waits.pop(key or 0, None)
        if key is None or not waits:
            self._waits.pop(actor, None)

    def _reachable(self, start: str) -> set[str]:
        found, todo = {start}, [start]
        while todo:
            for wait in self._waits[todo.pop()].values():
                new = {target for target in wait.targets if target in self._waits} - found
                found |= new
                todo += new
        return found

    def _stuck_among(self, actors: set[str]) -> set[str]:
        """Those with every slot taken by a call that waits for another of them."""
        while free := {actor for actor in actors if not self._is_full(actor, actors)}:
            actors -= free
        return actors

    def _is_full(self, actor: str, stuck: set[str]) -> bool:
        waits = self._waits[actor].values()
        jobs = {wait.job for wait in waits if stuck.intersection(wait.targets)}
        return len(jobs) >= max(wait.slots for wait in waits)
