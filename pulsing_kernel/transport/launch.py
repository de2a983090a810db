"""Starting a fresh interpreter that runs one function of this package."""

import os
import sys
from collections.abc import Mapping, Sequence

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def launch(module: str, args: Sequence[object], fd: int, env: Mapping[str, str]) -> int:
    """Run `module.main(*args)` in its own process group, with `fd` as descriptor 3.

    The working folder is left off its path, so that a user's `queue.py` cannot shadow Python's.
    """
    this_copy = f"import sys; sys.path.insert(0, {_ROOT!r}); import pulsing_kernel; del sys.path[0]"
    code = f"{this_copy}; from {module} import main; main(*{args!r})"
    spare = os.dup(fd) if fd == 3 else None  # dup2 onto itself would keep close-on-exec
    actions: list[tuple[object, ...]] = [
        (os.POSIX_SPAWN_DUP2, spare or fd, 3),
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
    ]
    try:
        command = [sys.executable, "-P", "-c", code]
        return os.posix_spawn(
            sys.executable, command, env, file_actions=actions, setpgroup=0, setsigmask=()
        )
    finally:
        if spare is not None:
            os.close(spare)
