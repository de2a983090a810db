"""The changes of one service: activation, canary, probation, rollback and recovery."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from pulsing_kernel.node.core.directory import Directory
from pulsing_kernel.node.generations.endpoint import Endpoint
from pulsing_kernel.node.generations.journal import Journal
from pulsing_kernel.node.generations.router import Router
from pulsing_kernel.node.generations.state import Starter
from pulsing_kernel.node.services.vitals import last_line
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.generations import Activate, Plan, Stage

MOST_RESTARTS = 5  # in `_RESTART_WINDOW` seconds
_RESTART_WINDOW = 60.0
_BACKOFF_SECONDS = 0.05


class Deployment:
    def __init__(
        self, journal: Journal, directory: Directory, place: Any, note: Callable[[str], None]
    ) -> None:
        self.id = journal.id
        self.router = Router(directory, note, self._on_unhealthy)
        self.plans: dict[int, Plan] = {}  # that the user has activated on this node
        self.epoch = 0  # counts changes
        self.replaced: int | None = None  # where a rollback leads
        self.probation_until: float | None = None
        self.changing = asyncio.Lock()
        self._journal = journal
        self._note = note
        self._starter = Starter(place, self.router.main, self._on_end)
        self._probation: asyncio.Task[None] | None = None
        self._canary_terms: Activate | None = None
        self._restarts: deque[float] = deque(maxlen=MOST_RESTARTS)
        self._recovering: set[Endpoint] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def active(self) -> Endpoint | None:
        return self.router.main.endpoint

    @property
    def canary(self) -> Endpoint | None:
        return self.router.canary.endpoint

    def refuse_if_changed(self, epoch: int) -> None:
        if epoch != self.epoch or self.changing.locked():
            raise ServiceError(Code.CONFLICT, f"another change of {self.id} came first")

    async def activate(self, terms: Activate) -> int:
        began, plan = time.perf_counter(), terms.plan
        async with self._change(terms.epoch):
            if terms.canary is not None and (old := self.active) and old.number != plan.number:
                if old.exports or "export_state" in plan.interface.hooks:
                    message = "only a stateless service can have a canary: state would split"
                    raise ServiceError(Code.INVALID_ARGUMENT, message)
                await self._begin_canary(await self._starter.start(plan), terms, began)
            else:
                start = self._starter.moved if terms.keep_state else self._starter.fresh
                await self._advance(*await start(plan), terms, began)
        return plan.number

    async def promote(self, epoch: int) -> int:
        async with self._change(epoch):
            if (terms := self._canary_terms) is None or self.canary is None:
                raise ServiceError(Code.NOT_FOUND, f"{self.id} has no canary")
            canary = self.canary
            self.router.drop_canary()
            await self._advance(canary, "", terms, time.perf_counter())
            return canary.number

    async def roll_back(self, plan: Plan | None, epoch: int) -> int:
        """To `plan`, with the current state if it can take that. With none, drop the canary."""
        began = time.perf_counter()
        async with self._change(epoch):
            if plan is None:
                await self._withdraw_canary("it was rolled back by hand")
            else:
                new, note = await self._starter.moved_or_saved(plan)
                await self._retreat(new, note, "it was rolled back by hand", began)
            assert self.active is not None
            return self.active.number

    async def commit(self) -> None:
        if self.probation_until is not None and self.active is not None:
            self.probation_until = None
            await self._journal.stage(self.active.number, Stage("commit"))

    async def close(self) -> None:
        """End its processes. Their generations can be restored later."""
        self.probation_until = None
        for task in self._tasks:
            task.cancel()
        await self.router.close()

    @asynccontextmanager
    async def _change(self, epoch: int) -> AsyncIterator[None]:
        self.refuse_if_changed(epoch)
        async with self.changing:
            if epoch != self.epoch:  # a recovery was waiting for the lock
                self.refuse_if_changed(epoch)
            yield

    async def _begin_canary(self, new: Endpoint, terms: Activate, began: float) -> None:
        await self._withdraw_canary(None)
        self._refuse_if_unmounted(new)
        self.epoch += 1
        self.plans[new.number], self._canary_terms = new.plan, terms
        self.router.share = terms.canary or 0
        self.router.canary.serve(new)
        detail = f"{self.router.share:.0%} of requests"
        await self._journal.began(new, "canary", Stage("canary", True, _since(began), detail))

    async def _withdraw_canary(self, reason: str | None) -> None:
        if (canary := self.router.drop_canary()) is not None:
            self.epoch += 1
            await self._retire(canary, reason)

    async def _advance(self, new: Endpoint, note: str, terms: Activate, began: float) -> None:
        old = await self._switch(new)
        stage = Stage("activate", True, _since(began), note or None)
        self.replaced = await self._journal.began(new, "active", stage, old, terms.contract)
        self.probation_until = time.time() + terms.probation_secs
        if terms.probation_secs:
            self._probation = self._spawn(self._watch(new, terms.probation_secs))
        await self._finish(old, None)
        if not terms.probation_secs:
            await self.commit()

    async def _retreat(self, new: Endpoint, note: str, reason: str, began: float) -> None:
        old = await self._switch(new)
        stage = Stage("activate", True, _since(began), note or None)
        self.replaced = await self._journal.began(new, "active", stage, backwards=True)
        await self._finish(old, reason)

    async def _switch(self, new: Endpoint) -> Endpoint | None:
        """Nothing is awaited before the new process has the lane: that makes the switch atomic."""
        self._refuse_if_unmounted(new)
        old = self.active
        self.epoch += 1
        self.probation_until = None
        if self._probation is not None:
            self._probation.cancel()
        self._restarts.clear()
        self.plans[new.number] = new.plan
        self.router.main.serve(new)
        try:
            await self.router.publish()
        except ServiceError:  # only the first time: the directory has refused the service
            await self.router.close()
            raise
        return old

    def _refuse_if_unmounted(self, new: Endpoint) -> None:
        if self.router.unmounted:
            new.close()
            raise ServiceError(Code.CONFLICT, f"{self.id} was unmounted meanwhile")

    async def _finish(self, old: Endpoint | None, reason: str | None) -> None:
        await self._withdraw_canary(None)
        if old is not None:
            await self._retire(old, reason)

    async def _retire(self, old: Endpoint, reason: str | None) -> None:
        """Let it finish the request in hand, which the change need not wait for."""

        async def drain() -> None:
            began = time.perf_counter()
            try:
                await old.drain()
            finally:
                old.close()
            if reason is None and successor is not None and successor is self.active:
                await self._journal.stage(successor.number, Stage("drain", True, _since(began)))

        successor = self.active if self.canary is None else None
        if not self.active or self.active.number != old.number:
            await self._journal.ended(old, "retired" if reason is None else "rolled_back", reason)
        if old.busy:
            self._spawn(drain())
        else:
            await drain()

    async def _watch(self, endpoint: Endpoint, seconds: float) -> None:
        await asyncio.sleep(seconds)
        health = await endpoint.health(None)
        if health.status != "unhealthy" or not self._on_unhealthy(endpoint, str(health.detail)):
            await self.commit()

    def _on_end(self, endpoint: Endpoint) -> None:
        self._on_unhealthy(endpoint, f"it {endpoint.cause}")

    def _on_unhealthy(self, endpoint: Endpoint, reason: str) -> bool:
        """Begin a recovery, if there is one to make."""
        fallback = self.plans.get(self.replaced or 0) if self.probation_until else None
        if endpoint is self.active and endpoint.cause is None and fallback is None:
            return False
        if endpoint not in self._recovering:
            self._recovering.add(endpoint)
            self._spawn(self._recover(endpoint, reason))
        return True

    async def _recover(self, endpoint: Endpoint, reason: str) -> None:
        try:
            async with self.changing:
                name = f"{self.id} generation {endpoint.number}"
                if self.router.unmounted:
                    return
                if endpoint is self.canary:
                    await self._withdraw_canary(reason)
                    self._note(f"{name}, the canary, was rolled back: {reason}.")
                elif endpoint is self.active and not await self._fall_back(endpoint, name, reason):
                    await self._restart(endpoint, name, reason)
        finally:
            self._recovering.discard(endpoint)

    async def _fall_back(self, endpoint: Endpoint, name: str, reason: str) -> bool:
        """Within probation, go back. What an unhealthy process holds is not to be trusted."""
        if self.probation_until is None or (plan := self.plans.get(self.replaced or 0)) is None:
            return False
        began, self.router.main.paused = time.perf_counter(), True
        try:
            new, note = await self._starter.saved(plan)
        except ServiceError as failure:
            self.probation_until = None
            self.router.main.serve(endpoint)
            self._note(f"{name} could not be rolled back to {plan.number}: {last_line(failure)}")
            return False
        await self._retreat(new, note, reason, began)
        outcome = f"Generation {new.number} serves. {note}".rstrip()
        self._note(f"{name} was rolled back: {reason}. {outcome}")
        return True

    async def _restart(self, dead: Endpoint, name: str, reason: str) -> None:
        while dead.cause is not None and self.router.failure is None:
            recent = sum(time.monotonic() - at < _RESTART_WINDOW for at in self._restarts)
            if recent == MOST_RESTARTS:
                self.router.failure = f"{reason}, after {recent} restarts in a minute"
                self.router.main.refuse_all(f"{name} is down: {self.router.failure}")
                self._note(f"{name} is down until the next change: {self.router.failure}.")
                return await self._journal.ended(dead, "stopped", self.router.failure)
            self._restarts.append(time.monotonic())
            await asyncio.sleep(_BACKOFF_SECONDS * (2**recent - 1))
            try:
                new, note = await self._starter.again(dead)
            except ServiceError as failure:
                reason = last_line(failure)
                continue
            self.router.main.serve(new)
            return self._note(f"{name} was restarted: {reason}. {note}".rstrip())
        return None

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _since(began: float) -> float:
    return time.perf_counter() - began
