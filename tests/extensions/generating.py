"""Sources, wheels and callers that the tests of generations share."""

import threading
import zipfile
from contextlib import contextmanager

import pytest

import pulsing_kernel as pk


def version(number, extra=""):
    return f"import os, time\n\ndef which() -> int:\n    return {number}\n\n{extra}"


COUNTER = """
import os
total = 0

def add(n: int = 1) -> int:
    global total
    total += n
    return total

def crash() -> None:
    os._exit(3)

def export_state():
    return total

def import_state(state):
    global total
    total = state
"""


def rejection(service, source, **options):
    with pytest.raises(pk.Rejected) as caught:
        pk.extensions.deploy(service, source, **options)
    return caught.value


def refusal(call):
    error = call.exception()
    assert isinstance(error, pk.ServiceError), error
    return error


def states(service):
    return [generation.state for generation in pk.extensions.history(service)]


def summary(service):
    return pk.request("extensions@1", "history", {"id": service}).result()["service"]


@contextmanager
def callers(call, count=4):
    """Threads that call without a pause. Each list holds one's results, and any exceptions."""
    stop, started = threading.Event(), threading.Barrier(count + 1)
    seen = [[] for _ in range(count)]

    def work(results):
        started.wait()
        while not (stop.is_set() and results):
            sent = call()
            results.append(sent.exception() or sent.result())

    threads = [threading.Thread(target=work, args=[results]) for results in seen]
    for thread in threads:
        thread.start()
    started.wait()
    try:
        yield seen
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def wheel(folder, package, release, requires=(), code=""):
    folder.mkdir(exist_ok=True)
    info, path = f"{package}-{release}.dist-info", folder / f"{package}-{release}-py3-none-any.whl"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = {
        f"{package}.py": f"RELEASE = {release!r}\n{code}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {package}\nVersion: {release}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def needing(*requirements):
    block = f"# /// script\n# dependencies = {list(requirements)!r}\n# ///\n"
    return f"{block}import gadget\n\ndef release() -> str:\n    return gadget.RELEASE\n"
