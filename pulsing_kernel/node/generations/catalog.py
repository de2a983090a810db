"""The operations of extensions@1: the archive, joined with what this node serves."""

import asyncio
import difflib
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec

from pulsing_kernel.node.core.context import Context, LongWork
from pulsing_kernel.node.core.directory import Directory
from pulsing_kernel.node.generations.archive import Archive
from pulsing_kernel.node.generations.deployment import Deployment
from pulsing_kernel.node.generations.journal import Journal
from pulsing_kernel.node.services.base import CoreService
from pulsing_kernel.protocol import generations as bodies
from pulsing_kernel.protocol.core import ById
from pulsing_kernel.protocol.errors import Code, ServiceError
from pulsing_kernel.protocol.generations import Interface, Json, Plan, Program
from pulsing_kernel.protocol.manifest import Body
from pulsing_kernel.protocol.wire import check_extension_id


class Catalog(CoreService):
    manifest = bodies.EXTENSIONS

    def __init__(
        self, folder: str, directory: Directory, sandboxes: Any, note: Callable[[str], None]
    ) -> None:
        self._archive = Archive(folder)
        self._directory = directory
        self._sandboxes = sandboxes
        self._note = note
        self._deployments: dict[str, Deployment] = {}

    async def tidy(self) -> None:
        """Forget the services that have been unmounted."""
        for service, deployment in list(self._deployments.items()):
            if deployment.router.unmounted and self._deployments.get(service) is deployment:
                del self._deployments[service]
                await deployment.close()

    async def abandon(self) -> None:
        """Services end with the kernel that deployed them, as actors do."""
        self._archive.end_session()
        deployments, self._deployments = self._deployments, {}
        for service, deployment in deployments.items():
            entry = self._directory.services.get(service)
            if entry is not None and entry.component is deployment.router:
                await self._directory.remove(entry, 0)
            await deployment.close()

    async def on_list(self, body: Body, context: Context) -> Json:
        revision, found = await self._archive.read(self._archive.services)
        services = [self._summary(service, facts) for service, facts in found.items()]
        return {"archive": str(self._archive.path), "revision": revision, "services": services}

    async def on_history(self, body: bodies.History, context: Context) -> Json:
        rows = await self._archive.read(self._archive.history, body)
        _, found = await self._archive.read(self._archive.services)
        summary = self._summary(body.id, found[body.id])
        return {"service": summary, "generations": [self._live(row) for row in rows]}

    async def on_get(self, body: bodies.ByNumber, context: Context) -> Json:
        return await self._get(body.id, body.number)

    async def on_diff(self, body: bodies.Diff, context: Context) -> Json:
        number = body.new or self._state(body.id)["active"]
        number = number or await self._archive.read(self._archive.latest, body.id)
        new = await self._get(body.id, number)
        before = body.old or new["parent"]
        old = (await self._get(body.id, before))["source"] if before else ""

        def compare() -> str:
            names = f"generation {before}" if before else "nothing", f"generation {number}"
            lines = old.splitlines(), new["source"].splitlines()
            return "".join(f"{x}\n" for x in difflib.unified_diff(*lines, *names, lineterm=""))

        return {"old": before, "new": number, "diff": await asyncio.to_thread(compare)}

    async def on_basis(self, body: ById, context: Context) -> Json:
        state = self._state(body.id)
        return {**await self._archive.read(self._archive.basis, body.id), **state}

    async def on_runs_list(self, body: ById, context: Context) -> Json:
        return {"runs": await self._archive.read(self._archive.runs, body.id)}

    async def on_runs_save(self, body: bodies.Run, context: Context) -> None:
        await self._archive.write(self._archive.save_run, body)

    async def on_propose(self, body: bodies.Propose, context: Context) -> Json:
        check_extension_id(body.id)
        state = self._state(body.id)
        serving = [state[role] for role in ("active", "canary") if state[role]]
        return {**await self._archive.write(self._archive.propose, body, serving), **state}

    async def on_record(self, body: bodies.Record, context: Context) -> None:
        await self._archive.write(self._archive.record, body)

    async def on_activate(self, body: bodies.Activate, context: Context) -> LongWork:
        service = body.plan.id
        check_extension_id(service)
        await self.tidy()
        if (deployment := self._find(service)) is None:
            journal = Journal(service, self._archive, self._note)
            deployment = Deployment(journal, self._directory, self._sandboxes, self._note)
            self._deployments[service] = deployment
        deployment.refuse_if_changed(body.epoch)
        return self._changing(service, lambda: deployment.activate(body))

    def on_promote(self, body: ById, context: Context) -> LongWork:
        deployment = self._serving(body.id)
        deployment.refuse_if_changed(epoch := deployment.epoch)
        return self._changing(body.id, lambda: deployment.promote(epoch))

    async def on_rollback(self, body: bodies.Rollback, context: Context) -> LongWork:
        deployment = self._serving(body.id)
        deployment.refuse_if_changed(epoch := deployment.epoch)
        assert deployment.active is not None
        active, canary = deployment.active.number, deployment.canary
        if body.expect not in (None, active):
            raise ServiceError(Code.CONFLICT, f"generation {active} serves {body.id} by now")
        if canary is not None and body.to in (None, active):
            plan = None
        elif (target := body.to or deployment.replaced) is None:
            raise ServiceError(Code.NOT_FOUND, f"{body.id} has no earlier generation to go back to")
        elif target == active:
            raise ServiceError(Code.INVALID_ARGUMENT, f"generation {active} is serving already")
        else:
            plan = deployment.plans.get(target) or await self._adapt(deployment.active.plan, target)
        return self._changing(body.id, lambda: deployment.roll_back(plan, epoch))

    async def on_commit(self, body: ById, context: Context) -> Json:
        deployment = self._serving(body.id)
        deployment.refuse_if_changed(deployment.epoch)
        await deployment.commit()
        return await self._get(body.id, self._state(body.id)["active"])

    async def _adapt(self, current: Plan, number: int) -> Plan:
        """An earlier node's generation gets the sandbox that the user has given the current one."""
        row = await self._get(current.id, number)
        program, now = msgspec.convert(row, Program), current.program
        alike = (program.language, program.lock) == (now.language, now.lock)
        if not (row["served"] and row["manifest"] and alike and current.sandbox["abi"]):
            how = f"pk.extensions.restore({current.id!r}, {number})"
            message = f"generation {number} has not served on this node: use {how}"
            raise ServiceError(Code.INVALID_ARGUMENT, message)
        interface = msgspec.convert(row["manifest"], Interface)
        return msgspec.structs.replace(current, number=number, program=program, interface=interface)

    def _changing(self, service: str, change: Callable[[], Coroutine[Any, Any, int]]) -> LongWork:
        async def run() -> Json:
            return await self._get(service, await change())

        return LongWork(run, cancellable=False)

    async def _get(self, service: str, number: int) -> Json:
        row = self._live(await self._archive.read(self._archive.get, service, number))
        deployment = self._find(service)
        for endpoint in (deployment.active, deployment.canary) if deployment else ():
            if endpoint is not None and endpoint.number == number:
                row["logs"] = endpoint.logs()[-bodies.MAX_LOG_CHARACTERS :]
        return row

    def _find(self, service: str) -> Deployment | None:
        deployment = self._deployments.get(service)
        return None if deployment is None or deployment.router.unmounted else deployment

    def _serving(self, service: str) -> Deployment:
        if (deployment := self._find(service)) is None or deployment.active is None:
            advice = f"To serve it again: pk.extensions.restore({service!r})"
            raise ServiceError(Code.NOT_FOUND, f"no generation of {service} is serving. {advice}")
        return deployment

    def _state(self, service: str) -> Json:
        if (deployment := self._find(service)) is None:
            return {"epoch": 0, "active": None, "canary": None, "plans": []}
        active, canary = deployment.active, deployment.canary
        running = [e for e in (active, canary) if e and not deployment.router.failure]
        return {
            "epoch": deployment.epoch,
            "active": active and active.number,
            "canary": canary and canary.number,
            "plans": [endpoint.plan.fingerprint() for endpoint in running],
        }

    def _live(self, row: Json) -> Json:
        """Another node that shares the archive may have said otherwise since."""
        deployment = self._find(row["service"])
        if deployment and deployment.active and not deployment.router.failure:
            for state, endpoint in (("active", deployment.active), ("canary", deployment.canary)):
                if endpoint is not None and endpoint.number == row["number"]:
                    return {**row, "state": state}
        if row["ours"] and row["state"] in ("active", "canary"):
            row["state"] = "retired" if deployment and deployment.active else "stopped"
        return row

    def _summary(self, service: str, facts: Json) -> Json:
        summary: Json = dict.fromkeys(["active", "canary", "probation_until", "rollback_to"])
        summary |= {"id": service, "changing": False, "traffic": [], **facts}
        if (deployment := self._find(service)) is None or (active := deployment.active) is None:
            return summary
        canary, until = deployment.canary, deployment.probation_until
        return summary | {
            "active": active.number,
            "canary": canary and {"number": canary.number, "share": deployment.router.share},
            "probation_until": until and int(until * 1000),
            "rollback_to": active.number if canary else deployment.replaced,
            "changing": deployment.changing.locked(),
            "traffic": [
                {"number": e.number, "requests": e.requests, "errors": e.errors}
                for e in (active, canary)
                if e is not None
            ],
        }
