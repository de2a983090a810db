"""A generation as a folder that any node can serve: source, manifest, lock and their digests."""

import hashlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from pulsing_kernel.extensions import deploying, environments, locks, records
from pulsing_kernel.extensions.languages import LANGUAGES, identify
from pulsing_kernel.extensions.records import Generation
from pulsing_kernel.extensions.terms import Terms
from pulsing_kernel.protocol.generations import Json, Lock, Program

FORMAT = 1
_MANIFEST, _LOCK, _DIGESTS = "manifest.json", "lock.json", "SHA256SUMS"
_MOST_BYTES = 8 << 20  # of each file


class _Format(msgspec.Struct):
    format: int


class _Manifest(_Format):
    id: str
    generation: int
    language: str
    entry: str
    settings: Json
    interface: Json | None  # for readers: serving reads it from the source again


def export(
    service: str,
    path: str | os.PathLike[str],
    number: int | None = None,
    *,
    lock: Lock | None = None,
) -> Path:
    """Write the serving generation, or `number`, to the new folder `path`.

    It holds the settings, and no grant. `lock` replaces its own, for another Python or platform.
    """
    found = records.ask("get", id=service, number=number or deploying.last_served(service)).result()
    generation, target = msgspec.convert(found, Generation), Path(path).absolute()
    entry = f"service{LANGUAGES[generation.language].suffixes[0]}"
    about = service, generation.number, generation.language, entry, generation.settings
    files = {
        entry: generation.source.encode(),
        _MANIFEST: _pretty(_Manifest(FORMAT, *about, found["manifest"])),
    }
    if pinned := lock or generation.lock:
        files[_LOCK] = _pretty(pinned)
    files[_DIGESTS] = "".join(f"{_sha(data)}  {name}\n" for name, data in files.items()).encode()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        if target.is_dir() and all(_holds(target / name, data) for name, data in files.items()):
            return Path(path)
        raise FileExistsError(f"{path} holds something else: name a new folder, or delete it")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".exporting-") as scratch:
        (draft := Path(scratch, "bundle")).mkdir()
        for name, data in files.items():
            (draft / name).write_bytes(data)
        draft.rename(target)
    return Path(path)


def serve(
    path: str | os.PathLike[str],
    *,
    fetch: bool = False,
    index: str | None = None,
    find_links: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Generation:
    """Deploy a bundle, if each of its files has its digest. The options are those of `deploy`.

    With `fetch`, its locked wheels are downloaded if they are not in the cache.
    """
    service, program = read(Path(path))
    if (made := program.lock) is not None:
        pinned = environments.for_this_python(made)
        if not environments.is_built(pinned):
            sources = environments.index_options(index, find_links) if fetch else None
            _fetch(path, service, made, sources)
        program = msgspec.structs.replace(program, lock=pinned)
    rollout = deploying.take_rollout(options)
    return deploying.roll_out(service, program, Terms(service, **options), **rollout)


def _fetch(path: object, service: str, made: Lock, options: list[str] | None) -> None:
    """`options` is None unless the user has allowed the download."""
    pinned = environments.for_this_python(made)
    here = f"{environments.runtime()} on {environments.platform()}"
    mismatch = f"{path} is locked for {made.runtime} on {made.platform}, and this is {here}"
    if not environments.runs_here(pinned):
        raise ValueError(mismatch)
    if options is None:
        raise ValueError(f"{path} needs {pinned}. Allow that with --fetch, or fetch=True.")
    try:
        locks.fetch(pinned, options)
    except environments.LockError as error:
        if pinned == made:
            raise
        how = f"pk.extensions.lock({service!r}, {made.requirements!r})"
        advice = f"If its wheels do not fit, call {how}, and deploy the source in the bundle"
        raise environments.LockError(f"{mismatch}. {advice}.\n{error}") from None


def read(folder: Path) -> tuple[str, Program]:
    """The service's id, and what it runs. Raises ValueError."""
    if not (folder / _DIGESTS).is_file():
        raise ValueError(f"{folder} is not a bundle: it has no {_DIGESTS}")
    listing = _contents(folder, _DIGESTS).decode("utf-8-sig", "replace")
    digests = {name: sha for sha, name in re.findall(r"([0-9a-f]{64}) [ *](.*\S)", listing)}

    def verified(name: str) -> bytes:
        data = _contents(folder, name)
        if name not in digests:
            raise ValueError(f"{folder / _DIGESTS} has no digest for {name}")
        if _sha(data) != digests[name]:
            altered = _sha(data.replace(b"\r\n", b"\n")) == digests[name]
            cause = "its line ends have become CRLF" if altered else "it has been changed"
            raise ValueError(f"the digest of {folder / name} differs from {_DIGESTS}: {cause}")
        return data

    try:
        text = verified(_MANIFEST)
        if (found := msgspec.json.decode(text, type=_Format).format) > FORMAT:
            raise ValueError(f"{folder} has bundle format {found}, and this version reads {FORMAT}")
        manifest = msgspec.json.decode(text, type=_Manifest)
        locked = _LOCK in digests or (folder / _LOCK).exists()
        pinned = msgspec.json.decode(verified(_LOCK), type=Lock) if locked else None
    except msgspec.DecodeError as error:
        raise ValueError(f"{folder} is not a valid bundle: {error}") from None
    source = verified(manifest.entry).decode()
    return manifest.id, Program(source, identify("", manifest.language), manifest.settings, pinned)


def _contents(folder: Path, name: str) -> bytes:
    if not (file := (folder / name).resolve()).is_relative_to(folder.resolve()):
        raise ValueError(f"{name} is outside the bundle's own folder, {folder}")
    if not file.is_file() or file.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{folder / name} is missing, or is over {_MOST_BYTES:,} bytes")
    return file.read_bytes()


def _holds(file: Path, data: bytes) -> bool:
    return file.is_file() and file.read_bytes() == data


def _pretty(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def _sha(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
