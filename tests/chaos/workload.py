"""What the kernel does while faults strike. Every answer is checked, and every run is recorded."""

import gc
import itertools
import os
import random
from concurrent.futures import CancelledError
from pathlib import Path

import numpy as np

import pulsing_kernel as pk

FAILURES = pk.ActorDied, pk.ServiceError, CancelledError
SERVICE = """
def scale(ticket: str, ledger: str, x: int) -> list[int]:
    with open(ledger, "a") as file:
        file.write(ticket + "\\n")
    return [x * {factor}, {factor}]
"""


def record(ledger, line):
    with open(ledger, "a") as file:
        file.write(f"{line}\n")


class Clerk:
    def double(self, ticket, ledger, x):
        record(ledger, ticket)
        return 2 * x

    def count(self, ticket, ledger, n):
        record(ledger, ticket)
        yield from range(n)

    def add(self, shared, ordinary):
        return shared + ordinary

    def forward(self, other, *args):
        return other.double(*args).result()


class ToolFailed(Exception):
    pass


class Workload:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.ledger = str(Path("root/runs").resolve())
        self.tickets = map("{}-{}".format, itertools.repeat(seed), itertools.count())
        self.steps = self.calls, self.stream, self.tensors, self.spawn, self.tool, self.service
        self.clerk = self.keeper = self.forge = None

    def run(self):
        """Go on until the driver says stop. A step may fail, but only as the manual says."""
        print("running", flush=True)
        while not os.path.exists("stop"):
            try:
                self.random.choice([*self.steps, self.deploy])()
            except (*FAILURES, ToolFailed):
                pass

    def recover(self):
        """Each kind of work succeeds again, once a user has replaced what was lost."""
        for step, repair in zip(self.steps, self.repairs(), strict=True):
            for tries_left in (3, 2, 1, 0):
                try:
                    if tries_left < 3 or self.forge is None:
                        repair()
                    step()
                    break
                except (*FAILURES, ToolFailed):
                    if not tries_left:
                        raise

    def repairs(self):
        return [self.hire] * 4 + [self.open_forge, self.deploy]

    def hire(self):
        policy = {"restart": "on-failure", "backoff": 0, "max_restarts": 20}
        self.clerk = pk.remote(Clerk, **policy).spawn(name="clerk")
        self.keeper = pk.remote(Clerk, keep=True, **policy).spawn(name="clerk-kept")

    def open_forge(self):
        if self.forge is not None:
            self.forge.close()
        self.forge = pk.Forge("root")

    def arguments(self):
        return next(self.tickets), self.ledger, self.random.randrange(1000)

    def calls(self):
        batch = [self.arguments() for _ in range(20)]
        calls = [self.clerk.double(*each) for each in batch]
        batch.append(self.arguments())
        calls.append(self.keeper.forward(self.clerk, *batch[-1]))
        for (_, _, x), call in zip(batch, calls, strict=True):
            assert isinstance(call.exception(), FAILURES) or call.result() == 2 * x
        pk.gather(calls).result()

    def stream(self):
        *_, n = arguments = self.arguments()
        seen = 0
        for item in self.clerk.count(*arguments):
            assert item == seen
            seen += 1
        assert seen == n

    def tensors(self):
        size, x = self.random.choice([10, 10_000, 300_000]), self.random.random()
        pk.shm.publish("tensor", np.full(size, x))
        total = self.clerk.add(pk.shm.open("tensor"), np.arange(size)).result()
        assert np.array_equal(total, x + np.arange(size))

    def spawn(self):
        *_, x = arguments = self.arguments()
        assert pk.remote(Clerk).spawn().double(*arguments).result() == 2 * x

    def tool(self):
        ticket, _, x = self.arguments()
        if x % 2:
            call = self.forge.call("Bash", command=f"echo {ticket} >> runs; echo $(({x} * 2))")
        else:
            code = f"with open('runs', 'a') as file: file.write('{ticket}\\n')\n{x} * 2"
            call = self.forge.call("python", code=code)
        if (result := call.result()).is_error:
            raise ToolFailed(result.content)
        assert result.content.split()[-1] == str(2 * x), result

    def service(self):
        ticket, ledger, x = self.arguments()
        product, factor = pk.service("chaos@1").scale(ticket=ticket, ledger=ledger, x=x).result()
        assert product == x * factor

    def deploy(self):
        source = SERVICE.format(factor=(factor := self.random.randrange(10**9)))
        allow = pk.Allow(write=["root"])
        generation = pk.extensions.deploy("chaos@1", source, allow=allow, progress=False)
        record("deployed", f"{generation.number} {factor}")

    def missing_from_archive(self):
        sources = {each.number: each.source for each in pk.extensions.history("chaos@1")}
        promised = [line.split() for line in Path("deployed").read_text().splitlines()]
        return [n for n, factor in promised if sources.get(int(n)) != SERVICE.format(factor=factor)]

    def close(self):
        self.forge.close()
        self.clerk = self.keeper = self.forge = None
        pk.shutdown()
        gc.collect()
