"""Starting a generation with the right state. Each way returns a note that says which."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pulsing_kernel.node.generations.endpoint import Endpoint, Lane, Snapshot
from pulsing_kernel.node.services.vitals import last_line
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.generations import Plan

_KEPT = 4  # snapshots


class Starter:
    """Starts processes for one lane. It pauses the lane to move state; serving again resumes it."""

    def __init__(self, place: Any, lane: Lane, on_end: Callable[[Endpoint], object]) -> None:
        self._place = place
        self._lane = lane
        self._on_end = on_end
        self._saved: dict[int, Snapshot] = {}  # as each generation left it

    async def start(self, plan: Plan, state: Snapshot | None = None) -> Endpoint:
        new = Endpoint(self._place, plan, self._on_end)
        try:
            await new.start(state if new.imports else None)
        except BaseException:
            new.close()
            raise
        return new

    async def moved(self, plan: Plan) -> tuple[Endpoint, str]:
        """With the current state. The lane is paused only once the new process has loaded."""
        old = self._lane.endpoint
        if old is None or not old.exports:
            return await self.start(plan), ""
        if "import_state" not in plan.interface.hooks:
            problem = f"generation {old.number} has state, and this one has no import_state"
            raise ServiceError(Code.INVALID_ARGUMENT, f"{problem}. To drop it: keep_state=False")
        new = Endpoint(self._place, plan, self._on_end)
        step = "it failed to start"
        try:
            await new.loaded()
            if old.cause is not None:
                await new.start(old.inherited)
                return new, _restored(new)
            step = f"generation {old.number} failed to export its state"
            state = await self._export(old)
            step = f"it failed to take the state of generation {old.number}"
            await new.start(state)
        except BaseException as error:
            new.close()
            self._lane.serve(old)
            if isinstance(error, ServiceError):
                raise ServiceError(error.code, f"{step}: {error.message}") from None
            raise
        return new, f"It took over the state of generation {old.number}."

    async def fresh(self, plan: Plan) -> tuple[Endpoint, str]:
        """Without the current state, which is saved for a rollback if it can be."""
        new, old = await self.start(plan), self._lane.endpoint
        if old is None or not old.exports:
            return new, ""
        with suppress(ServiceError):
            await self._export(old)
        return new, f"The state of generation {old.number} was dropped."

    async def saved(self, plan: Plan) -> tuple[Endpoint, str]:
        """With the state that this generation had when it was replaced."""
        new = await self.start(plan, self._saved.get(plan.number))
        return new, _restored(new)

    async def moved_or_saved(self, plan: Plan) -> tuple[Endpoint, str]:
        """A rollback must work even when moving state is what is broken."""
        if (old := self._lane.endpoint) is None or not old.exports or old.cause is not None:
            return await self.saved(plan)
        try:
            return await self.moved(plan)
        except ServiceError as failure:
            new, note = await self.saved(plan)
            return new, f"{note} The current state could not move: {last_line(failure)}".strip()

    async def again(self, old: Endpoint) -> tuple[Endpoint, str]:
        """With the state that a dead process began with."""
        new = await self.start(old.plan, old.inherited)
        return new, _restored(new)

    async def _export(self, old: Endpoint) -> Snapshot:
        self._lane.paused = True
        state = await old.export()
        self._saved.pop(old.number, None)
        self._saved[old.number] = state
        if len(self._saved) > _KEPT:
            del self._saved[next(iter(self._saved))]
        return state


def _restored(new: Endpoint) -> str:
    if new.inherited is not None:
        return f"It has {new.inherited}; later updates are lost."
    return "It starts with no state." if new.exports or new.imports else ""
