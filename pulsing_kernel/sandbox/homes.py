"""The private folder that is a sandbox's HOME and TMPDIR."""

import os
import shutil
from contextlib import suppress


def make() -> str:
    """Without `tempfile`, which would take a warden longer than the rest of its start."""
    folder = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
    os.mkdir(home := f"{folder}/pulsing-home-{os.urandom(6).hex()}", 0o700)
    return home


def remove(home: str) -> None:
    """Whatever modes its user left in it."""
    with suppress(OSError):
        return os.rmdir(home)
    with suppress(OSError, RecursionError, NotImplementedError):
        os.chmod(home, 0o700, follow_symlinks=False)
        for _, names, _, parent in os.fwalk(home):
            for name in names:
                with suppress(OSError, NotImplementedError, ValueError):  # it is a link
                    os.chmod(name, 0o700, dir_fd=parent, follow_symlinks=False)
        shutil.rmtree(home, ignore_errors=True)
    return None
