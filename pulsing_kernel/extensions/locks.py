"""The explicit lock step, which is how the user allows a service its packages."""

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from pulsing_kernel.extensions import environments, records, sources
from pulsing_kernel.extensions.languages import LANGUAGES
from pulsing_kernel.protocol.generations import Lock, Program
from pulsing_kernel.protocol.settings import cache_folder, make_archive_folder
from pulsing_kernel.protocol.wire import check_extension_id
from pulsing_kernel.sandbox.grants import protect

_PYTHON = LANGUAGES["python"]


def lock(
    service: str,
    packages: sources.Source | Sequence[str],
    *,
    upgrade: bool = False,
    index: str | None = None,
    find_links: str | os.PathLike[str] | None = None,
    python: str | None = None,
    platform: str | None = None,
) -> Lock:
    """Allow `service` these packages: pin them to hashed wheels, and build their environment.

    `packages` is a list of requirements, or a source with a PEP 723 block. Earlier pins are kept
    unless `upgrade`, and if nothing has changed the network is not used. With `python` ("3.15") or
    `platform` (as uv names them), the lock is only returned, for `export` to another machine.
    """
    assert _PYTHON.resolve and _PYTHON.package
    check_extension_id(service)
    wanted = sorted({str(environments.requirement(text)) for text in _requirements(packages)})
    if python is not None and not re.fullmatch(r"3\.\d+", str(python)):
        raise ValueError(f'python is a version such as "3.15", not {python!r}')
    earlier = None if upgrade else stored(service)
    options = environments.index_options(index, find_links)
    if python or platform:
        return _PYTHON.resolve(wanted, options, python, platform, earlier)
    if earlier and earlier.requirements == wanted and environments.is_built(earlier):
        return earlier
    made = _PYTHON.resolve(wanted, options, None, None, earlier)
    fetch(made, options)
    path = _path(service)
    protect(path.parent.parent)
    make_archive_folder(path.parent.parent)
    path.parent.mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
        file.write(msgspec.json.format(msgspec.json.encode(made)) + b"\n")
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
    return made


def fetch(pinned: Lock, options: list[str]) -> None:
    assert _PYTHON.package
    protect(cache_folder())
    _PYTHON.package(pinned, options)


def stored(service: str) -> Lock | None:
    try:
        return msgspec.json.decode(_path(service).read_text("utf-8-sig"), type=Lock)
    except FileNotFoundError:
        return None
    except ValueError as error:
        advice = "Lock again with upgrade=True."
        raise environments.LockError(f"{_path(service)} is damaged: {error}. {advice}") from None


def renewed(service: str, archived: Program) -> tuple[Program, bool]:
    """If its lock is for another Python, the program with the service's current lock instead.

    Also says whether it still has the same versions of its packages.
    """
    old = archived.lock
    if old is None or environments.runs_here(old):
        return archived, True
    if (new := stored(service)) is None or not environments.runs_here(new):
        return archived, True
    is_same = environments.pins(old) == environments.pins(new)
    return msgspec.structs.replace(archived, lock=new), is_same


def _requirements(packages: sources.Source | Sequence[str]) -> Sequence[str]:
    if not isinstance(packages, str | os.PathLike):
        listed = list(packages)
    else:
        text = sources.read(packages)
        try:
            listed = sources.metadata(text, _PYTHON.comment).dependencies
        except sources.Invalid as invalid:
            raise ValueError(invalid.explain(text)) from None
    if not listed:
        raise ValueError('give a source whose PEP 723 block has dependencies, or ["name==1.0"]')
    return listed


def _path(service: str) -> Path:
    return records.archive_folder() / "locks" / f"{service}.json"
