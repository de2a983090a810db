"""The sandbox's tests once more: as an ordinary user if this is root, and as root if it is not."""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
NOBODY = 65534


def become_nobody(command):
    """Python may lie under /root. In a private mount namespace, only its folders show there."""
    named = [Path(path) for path in (sys.prefix, sys.base_prefix, PROJECT)]
    needed = {*named, *map(Path.resolve, named)}  # a link to Python may lie there, too
    hidden = {
        folder: closed
        for folder in needed
        for closed in (folder, *folder.parents)
        if not closed.stat().st_mode & 0o001
    }
    if hidden:
        libc = ctypes.CDLL(None, use_errno=True)
        new_namespace, bind, private = 0x20000, 0x5000, 0x44000
        if libc.unshare(new_namespace) or libc.mount(None, b"/", None, private, None):
            sys.exit(77)
        handles = {folder: os.open(folder, os.O_PATH) for folder in hidden}
        for closed in set(hidden.values()):
            libc.mount(b"tmpfs", bytes(closed), b"tmpfs", 0, b"mode=755")
        for folder, fd in sorted(handles.items()):
            folder.mkdir(parents=True, exist_ok=True)
            libc.mount(b"/proc/self/fd/%d" % fd, bytes(folder), None, bind, None)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.execv(command[0], command)


@pytest.mark.timeout(300)
def test_the_promises_hold_for_the_other_kind_of_user():
    with tempfile.TemporaryDirectory() as home:
        if os.geteuid():
            prefix = ["unshare", "--map-root-user"]
            if subprocess.run([*prefix, "true"], capture_output=True).returncode:
                pytest.skip("needs privileges: this user cannot become root, even in a namespace")
        else:
            prefix = [sys.executable, __file__]
            os.chown(home, NOBODY, NOBODY)
        tests = [
            str(PROJECT / "tests/forge" / n) for n in ("test_sandbox.py", "test_worker_arrays.py")
        ]
        options = ["-q", "-k", "not oldest", "-p", "no:cacheprovider", f"--basetemp={home}/tests"]
        done = subprocess.run(
            [*prefix, sys.executable, "-B", "-m", "pytest", *options, *tests],
            cwd=home,
            env=os.environ | {"HOME": home, "XDG_CONFIG_HOME": home, "XDG_CACHE_HOME": home},
            capture_output=True,
            text=True,
        )
    if done.returncode == 77:
        pytest.skip("needs privileges: an ordinary user cannot reach this Python")
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-8000:] + done.stderr


if __name__ == "__main__":
    become_nobody(sys.argv[1:])
