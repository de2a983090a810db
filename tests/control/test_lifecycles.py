"""Nodes and services under failures at every step, as a state machine."""

import asyncio

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from pulsing_kernel.node.core import service as services
from pulsing_kernel.node.core.directory import Directory
from pulsing_kernel.node.core.service import Health, State
from pulsing_kernel.protocol.errors import ServiceError
from pulsing_kernel.protocol.manifest import Manifest

FAULTS = st.sets(st.sampled_from(["start", "stop", "health", "unhealthy", "degraded"]), max_size=2)
PLANS = st.tuples(st.booleans(), st.sets(st.integers(0, 5), max_size=2), st.just(set()) | FAULTS)


class Part:
    def __init__(self, name, faults, events):
        self.name, self.faults, self.events = name, faults, events
        self.holds_resources = False

    async def step(self, name):
        self.events.append((name, self.name))
        await asyncio.sleep(0)
        if name in self.faults:
            raise OSError(f"{name} failed on purpose")

    async def start(self):
        self.holds_resources = True
        await self.step("start")

    async def stop(self):
        self.holds_resources = False
        await self.step("stop")

    async def health(self):
        await self.step("health")
        return Health(max(self.faults & {"unhealthy", "degraded"}, default="healthy"))

    @property
    def can_start(self):
        return not self.faults & {"start", "health", "unhealthy"}


class Lifecycles(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner, self.directory = asyncio.Runner(), Directory()
        self.events, self.parts = [], []

    def teardown(self):
        self.runner.close()

    def plan(self, required, needs, faults):
        number = len(self.parts)
        self.parts.append(Part(f"s{number}@1", faults, self.events))
        dependencies = tuple(f"s{n}@1" for n in sorted(needs) if n < number)
        manifest = Manifest(f"s{number}@1", (), required=required, dependencies=dependencies)
        return manifest, self.parts[-1]

    def taken(self, step):
        names = [name for event, name in self.events if event == step]
        self.events.clear()
        return names

    def ready(self):
        return [name for name, s in self.directory.services.items() if s.state == State.READY]

    @initialize(plans=st.lists(PLANS, min_size=1, max_size=5))
    def boot(self, plans):
        planned, viable = [self.plan(*plan) for plan in plans], set()
        for manifest, part in planned:
            if part.can_start and viable.issuperset(manifest.dependencies):
                viable.add(manifest.id)
        for entry in reversed(planned):
            self.directory.register(*entry)
        if any(manifest.required and manifest.id not in viable for manifest, _ in planned):
            with pytest.raises(ServiceError, match="UNAVAILABLE"):
                self.runner.run(self.directory.boot())
            assert (self.directory.state, self.ready()) == (State.FAILED, [])
            return
        self.runner.run(self.directory.boot())
        assert self.directory.ready and set(self.ready()) == viable
        started = self.taken("start")
        for name, service in self.directory.services.items():
            if name in viable:
                assert set(service.manifest.dependencies) <= set(started[: started.index(name)])
            else:
                assert service.state == State.FAILED and service.describe()["detail"]

    @rule(index=st.integers(0, 9), faults=FAULTS)
    def change_faults(self, index, faults):
        self.parts[index % len(self.parts)].faults = faults

    @rule()
    def check_health(self):
        async def check():
            await asyncio.gather(*self.directory.check_health())

        before = self.ready()
        self.runner.run(check())
        for name in before if self.directory.state == State.READY else ():
            service = self.directory.get(name)
            faults = service.component.faults
            assert (service.state == State.READY) == (not faults & {"health", "unhealthy"})
            if service.state == State.READY:
                assert (service.health.status == "degraded") == ("degraded" in faults)

    @precondition(lambda self: self.directory.state == State.READY)
    @rule()
    def recover(self):
        for part in self.parts:
            part.faults = set()
        for _ in self.parts:
            self.check_health()
        for service in self.directory.services.values():
            assert service.state == State.READY or self.directory.missing_dependency(service)

    @precondition(lambda self: self.directory.state == State.READY)
    @rule(plan=PLANS)
    def add(self, plan):
        manifest, part = self.plan(False, *plan[1:])
        try:
            self.runner.run(self.directory.add(manifest, part))
        except ServiceError:
            assert manifest.id not in self.directory.services
        else:
            assert part.can_start and set(manifest.dependencies) <= set(self.ready())

    @precondition(lambda self: self.directory.state == State.READY)
    @rule(index=st.integers(0, 9))
    def remove(self, index):
        optional = [s for s in self.directory.services.values() if not s.manifest.required]
        for service in optional[index : index + 1]:
            self.runner.run(self.directory.remove(service, 0))
            assert service.manifest.id not in self.directory.services

    @precondition(lambda self: self.directory.state != State.STOPPED)
    @rule()
    def shut_down(self):
        running = self.ready()
        self.events.clear()
        self.runner.run(self.directory.shut_down())
        assert self.taken("stop") == running[::-1]
        assert (self.directory.state, self.ready()) == (State.STOPPED, [])

    @invariant()
    def only_ready_services_hold_anything(self):
        assert {part.name for part in self.parts if part.holds_resources} == set(self.ready())

    @invariant()
    def ready_means_every_required_service_is(self):
        required = {n for n, s in self.directory.services.items() if s.manifest.required}
        assert not self.directory.ready or required <= set(self.ready())


TestLifecycles = Lifecycles.TestCase
TestLifecycles.settings = settings(
    max_examples=150, stateful_step_count=15, derandomize=True, deadline=None, database=None
)


@pytest.mark.parametrize("step", ["start", "health", "stop"])
def test_a_step_that_hangs_is_a_failure(monkeypatch, step):
    monkeypatch.setattr(services, "STEP_SECONDS", 0.01)
    part = Part("s@1", set(), [])
    setattr(part, step, asyncio.Event().wait)
    service = Directory().register(Manifest("s@1", ()), part)

    async def live():
        await service.start()
        await service.stop(0)

    asyncio.run(live())
    assert service.state == State.FAILED
    assert "did not answer" in service.health.detail


def test_a_cycle_of_dependencies_fails_the_boot_by_name():
    directory = Directory()
    for name, needed in ("ab", "ba"):
        directory.register(Manifest(f"{name}@1", (), dependencies=(f"{needed}@1",)), None)
    with pytest.raises(ServiceError, match="a@1 -> b@1 -> a@1"):
        asyncio.run(directory.boot())
