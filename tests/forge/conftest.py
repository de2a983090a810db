import sys
from pathlib import Path

import pytest

import pulsing_kernel as pk
from pulsing_kernel.client.sandboxes import surroundings
from pulsing_kernel.sandbox.grants import make_spec
from pulsing_kernel.worker_protocol.host import Worker
from pulsing_kernel.worker_protocol.messages import Hello

WORKERS = Path(__file__).parent / "workers"


@pytest.fixture
def make_forge(root):
    """Makes Forges in the test's root, and closes them."""
    made = []

    def make(**options):
        made.append(pk.Forge(**{"root": root, **options}))
        return made[-1]

    yield make
    for forge in made:
        forge.close()


@pytest.fixture
def forge(make_forge):
    return make_forge()


@pytest.fixture
def call(forge):
    return lambda tool, **arguments: forge.call(tool, **arguments).result(60)


@pytest.fixture
def start_worker(root):
    """Starts one of the workers in workers/, and closes it."""
    started = []

    def start(kind="with_sdk", setup=None, allow=None, limits=None, **options):
        by_hand = [sys.executable, "-S", str(WORKERS / "by_hand.py")]
        program = {"argv": by_hand} if kind == "by_hand" else {"entry": f"{kind}:load"}
        spec = make_spec(root, allow, limits, site=[WORKERS], **program)
        hello = Hello("test@1", "hash", "first", ["gpu"], ["echo"], setup)
        started.append(Worker(surroundings, spec, hello, **options))
        return started[-1]

    yield start
    for worker in started:
        worker.close(0).result(30)
