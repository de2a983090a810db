"""What a deployment writes to the archive. A failure to write never undoes a switch."""

from collections.abc import Callable
from sqlite3 import Connection
from typing import Any

from pulsing_kernel.node.generations.archive import Archive
from pulsing_kernel.node.generations.endpoint import Endpoint
from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.protocol.generations import MAX_ERROR_CHARACTERS, Record, Signature, Stage


class Journal:
    def __init__(self, service: str, archive: Archive, note: Callable[[str], None]) -> None:
        self.id = service
        self._archive = archive
        self._note = note

    async def stage(self, number: int, stage: Stage) -> None:
        await self._write(self._archive.record, Record(self.id, number, [stage]))

    async def began(
        self,
        new: Endpoint,
        state: str,
        stage: Stage,
        old: Endpoint | None = None,
        contract: list[Signature] | None = None,
        backwards: bool = False,
    ) -> int | None:
        """Gives the generation that a rollback of this one leads to."""
        archive, replaced = self._archive, old.number if old else None

        def job(db: Connection) -> int | None:
            if state == "active" and not backwards:
                promised = contract or new.plan.interface.operations
                archive.promise(db, self.id, promised, force=contract is not None)
            return archive.begin(db, Record(self.id, new.number, [stage], state), replaced)

        return await self._write(job) or (replaced if replaced != new.number else None)

    async def ended(self, old: Endpoint, state: str, reason: str | None) -> None:
        reason = reason and reason[-MAX_ERROR_CHARACTERS:]
        stages = [Stage("rollback", False, 0, reason)] if state == "rolled_back" else []
        record = Record(self.id, old.number, stages, state, reason, old.logs())
        await self._write(self._archive.record, record)

    async def _write(self, job: Callable[..., Any], *args: object) -> Any:
        try:
            return await self._archive.write(job, *args)
        except ServiceError as failure:
            return self._note(f"A change of {self.id} was not archived: {failure.message}")
