"""Locks and the environments that they describe. Only this module uses uv, or the network."""

import hashlib
import os
import platform as machine
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from pulsing_kernel.protocol.generations import Lock, Package
from pulsing_kernel.protocol.settings import cache_folder

_UV_SECONDS = 3600


class LockError(OSError):
    """Packages could not be resolved, fetched or verified. Nothing was changed."""


def runtime(python: str | None = None) -> str:
    return f"{sys.implementation.name}-{python or '{}.{}'.format(*sys.version_info)}"


def platform() -> str:
    return f"{machine.machine()}-unknown-linux-{'gnu' if machine.libc_ver()[0] else 'musl'}"


def runs_here(lock: Lock) -> bool:
    return lock.runtime == runtime() and lock.platform.startswith(f"{machine.machine()}-")


def for_this_python(lock: Lock) -> Lock:
    """The same versions and hashes. It can be built if they include wheels that fit."""
    return msgspec.structs.replace(lock, runtime=runtime())


def requirement(text: str) -> Requirement:
    """Raises ValueError unless it names a package of an index."""
    try:
        parsed = Requirement(text)
    except InvalidRequirement as error:
        raise ValueError(f"{text!r} is not a requirement: {str(error).splitlines()[0]}") from None
    if parsed.url:
        raise ValueError(f"{text!r} gives an address: name a package and a version")
    return parsed


def satisfies(lock: Lock | None, wanted: Requirement) -> bool:
    if wanted.marker and not wanted.marker.evaluate():
        return True
    if lock is None:
        return False
    name = canonicalize_name(wanted.name)
    asked = [r for r in map(requirement, lock.requirements) if canonicalize_name(r.name) == name]
    return wanted.extras <= {extra for r in asked for extra in r.extras} and any(
        package.name == name and wanted.specifier.contains(package.version, prereleases=True)
        for package in lock.packages
    )


def resolve(
    requirements: Sequence[str],
    options: Sequence[str],
    python: str | None,
    target: str | None,
    earlier: Lock | None,
) -> Lock:
    """Pin `requirements` to hashed wheels, keeping the versions of `earlier` where they fit."""
    aim = [
        *([f"--python-version={python}"] if python else []),
        *([f"--python-platform={target}"] if target else []),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "wanted.in").write_text("\n".join(requirements), "utf-8")
        output = Path(scratch, "pins.txt")
        output.write_text("".join(f"{pin}\n" for pin in pins(earlier)) if earlier else "", "utf-8")
        quiet = "--no-header", "--no-annotate"
        _uv(
            scratch,
            "compile",
            "wanted.in",
            "-opins.txt",
            "--generate-hashes",
            *quiet,
            *aim,
            *options,
        )
        text = output.read_text("utf-8").replace("\\\n", " ")
    packages = [
        Package(name, version, sorted(re.findall(r"--hash=(sha256:\w+)", rest)))
        for name, version, rest in re.findall(r"^([\w.-]+)==(\S+)(.*)$", text, re.M)
    ]
    if unhashed := [package.name for package in packages if not package.hashes]:
        raise LockError(f"the index gives no SHA-256 hash for {', '.join(unhashed)}")
    return Lock(runtime(python), target or platform(), list(requirements), packages)


def folder_of(lock: Lock) -> Path:
    """Where the lock's packages are, once built. Equal pins share a folder."""
    content = msgspec.json.encode([lock.runtime, lock.platform, lock.packages])
    return Path(cache_folder(), "environments", hashlib.sha256(content).hexdigest())


def is_built(lock: Lock) -> bool:
    return runs_here(lock) and folder_of(lock).is_dir()


def build(lock: Lock, options: Sequence[str]) -> None:
    """Install the wheels in private, verify them, and publish the folder in one rename."""
    if (folder := folder_of(lock)).is_dir():
        return
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".building-") as scratch:
        site = Path(scratch, "site")
        site.mkdir()
        lines = (
            " --hash=".join([pin, *package.hashes])
            for pin, package in zip(pins(lock), lock.packages, strict=True)
        )
        Path(scratch, "pins.txt").write_text("\n".join(lines), "utf-8")
        strict = "--require-hashes", "--no-deps", "--compile-bytecode"
        _uv(scratch, "install", "-rpins.txt", f"--target={site}", *strict, *options)
        found = {(canonicalize_name(d.name), d.version) for d in distributions(path=[str(site)])}
        if found != {(package.name, package.version) for package in lock.packages}:
            raise LockError(f"the wheels hold {sorted(found)}, and the lock is {pins(lock)}")
        try:
            site.rename(folder)
        except OSError:
            if not folder.is_dir():  # or else another process has just built the same one
                raise


def index_options(index: str | None, find_links: str | os.PathLike[str] | None) -> list[str]:
    """A folder of wheels, given alone, is the only place that is searched."""
    options = [f"--default-index={index}"] if index else []
    if find_links is not None:
        options += [f"--find-links={os.path.abspath(find_links)}", *["--no-index"] * (not index)]
    return options


def pins(lock: Lock) -> list[str]:
    return [f"{package.name}=={package.version}" for package in lock.packages]


def _uv(scratch: str, *arguments: str) -> None:
    from uv import find_uv_bin

    # Wheels only: building a source distribution would run its code outside the sandbox.
    safe = "--only-binary=:all:", "--no-python-downloads", f"--python={sys.executable}"
    done = subprocess.run(
        [find_uv_bin(), "pip", *arguments, *safe, "--quiet", "--color=never"],
        cwd=scratch,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_UV_SECONDS,
    )
    if done.returncode:
        raise LockError(done.stderr.strip())
