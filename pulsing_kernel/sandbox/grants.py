"""Turns the user's root and grant into a Spec, or refuses them. It runs in the user's process."""

import os
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pulsing_kernel.protocol import settings
from pulsing_kernel.sandbox import landlock, places
from pulsing_kernel.sandbox.spec import Allow, Limits, Spec

ARCHIVE = ".pulsing"
_FOLDERS_SEARCHED = 300  # for the archives of other notebooks, nearest first
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")

_protected: set[str] = set()
writers: weakref.WeakKeyDictionary[object, Spec] = weakref.WeakKeyDictionary()  # live Forges


def make_spec(
    root: str | os.PathLike[str] | None,
    allow: Allow | None = None,
    limits: Limits | None = None,
    *,
    sandbox: bool = True,
    entry: str | None = None,
    argv: Sequence[str] | None = None,
    site: Iterable[str | os.PathLike[str]] = (),
    read: Iterable[str | os.PathLike[str]] = (),
) -> Spec:
    """Raises ValueError for a grant that is unsafe, and ServiceError if it cannot be enforced."""
    allow, limits = Allow() if allow is None else allow, Limits() if limits is None else limits
    if not isinstance(allow, Allow) or not isinstance(limits, Limits):
        raise TypeError("write allow=pk.Allow(...) and limits=pk.Limits(...)")
    if not isinstance(sandbox, bool):
        raise TypeError(f"sandbox is True or False, not {sandbox!r}")
    folders = [_real(folder) for folder in site]
    spec = Spec(
        abi=landlock.abi() if sandbox else 0,
        root=None if root is None else _real(root),
        read=[*map(_real, (*allow.read, *read)), *folders],
        write=list(map(_real, allow.write)),
        network=allow.network,
        gpu=allow.gpu,
        env=_variables(allow, sandbox),
        services=list(allow.services),
        limits=limits,
        entry=entry,
        argv=list(argv) if argv else None,
        site=folders,
    )
    if spec.root is not None and not os.path.isdir(spec.root):
        raise ValueError(f"the root {spec.root} is not a folder")
    if sandbox:
        _check(spec)
    return spec


def protect(path: str | os.PathLike[str]) -> None:
    """Keep later sandboxes from writing to `path`. Raises ValueError if a live one can."""
    real = os.path.realpath(path)
    for owner, spec in list(writers.items()):
        if spec.abi and any(within(real, granted) for granted in writable(spec)):
            raise ValueError(
                f"{owner!r} can write to {real}. Close it, and give it a subfolder as its root."
            )
    _protected.add(real)


def writable(spec: Spec) -> list[str]:
    return [path for path in (spec.root, spec.home, *spec.write) if path]


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _real(path: str | os.PathLike[str]) -> str:
    if not os.fspath(path) or not os.path.exists(real := Path(path).expanduser().resolve()):
        raise ValueError(f"{os.fspath(path)!r} does not exist, so it cannot be granted")
    return str(real)


def _variables(allow: Allow, sandbox: bool) -> dict[str, str]:
    names = [*allow.env, *(_GPU_VARIABLES * allow.gpu)] if sandbox else list(os.environ)
    copied = {name: os.environ[name] for name in names if name in os.environ}
    return copied | allow.env if isinstance(allow.env, dict) else copied


def _check(spec: Spec) -> None:
    for granted in spec.read:
        _refuse(granted, "read", _secrets())
    for granted in writable(spec):
        _refuse(granted, "write to", [*_secrets(), *_trusted(), *_archives(granted)])


def _refuse(granted: str, verb: str, kept: Iterable[tuple[str, str]]) -> None:
    for what, path in kept:
        path = os.path.realpath(path)
        if within(path, granted):
            suggestion = f"Use a subfolder, such as {os.path.join(granted, 'work')}"
        elif within(granted, path):
            suggestion = "Use a folder outside it"
        else:
            continue
        raise ValueError(
            f"sandboxed code may not {verb} {granted}, which would expose {what} ({path}). "
            f"{suggestion}, or leave the root out to get a scratch folder."
        )


def _secrets() -> Iterator[tuple[str, str]]:
    """Whoever reads these can run code in a kernel or a node."""
    from jupyter_core.paths import jupyter_config_dir, jupyter_runtime_dir

    yield "Jupyter's runtime files", jupyter_runtime_dir()
    yield "Jupyter's settings", jupyter_config_dir()
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    yield "the node's keys", os.path.join(config, "pulsing-kernel")
    app = getattr(sys.modules.get("ipykernel.kernelapp"), "IPKernelApp", None)
    if app is not None and app.initialized():
        yield "Jupyter's runtime files", app.instance().abs_connection_file
    yield "other processes", "/proc"
    yield "the user's terminals", "/dev/pts"


def _trusted() -> Iterator[tuple[str, str]]:
    """Whoever writes these changes what runs outside the sandbox."""
    for prefix in places.prefixes():
        for part in ("bin", "lib", "pyvenv.cfg"):
            yield "the Python environment", os.path.join(prefix, part)
    for folder in (*places.site_folders(), places.PACKAGE):
        yield "the Python environment", folder
    yield "the environments of extensions", settings.cache_folder()
    for path in _protected:
        yield "the archive of extensions", path


def _archives(granted: str) -> Iterator[tuple[str, str]]:
    """One that is not there yet is kept safe by `protect`, when it is made."""
    with suppress(FileNotFoundError):  # the working folder has been removed
        if os.path.exists(archive := settings.archive_folder()):
            yield "the archive of extensions", archive
    folders = deque([granted])
    for _ in range(_FOLDERS_SEARCHED):
        with suppress(OSError, IndexError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                if entry.name == ARCHIVE:
                    yield "the archive of extensions", entry.path
                elif not entry.name.startswith(".") and entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
        if not folders:
            return
