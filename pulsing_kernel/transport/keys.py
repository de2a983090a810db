"""CURVE key pairs, in files that only their owner can read.

A file holds the secret key as 64 hex digits. Public keys are shown the same way, since ZeroMQ's own
alphabet has characters that shells and magics would interpret.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import zmq
from zmq.utils import z85


class KeyPair(NamedTuple):
    public: str
    secret: str


def to_curve(key: str) -> bytes:
    if len(raw := bytes.fromhex(key)) != 32:
        raise ValueError("a key has 64 hex digits")
    return bytes(z85.encode(raw))


def load(role: str, file: str | os.PathLike[str] | None = None) -> KeyPair:
    """The key pair in `file`, which is made if it is missing. Each role has a default file."""
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "pulsing-kernel"
    path = Path(file or folder / f"{role}.key").expanduser()
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as new, suppress(FileExistsError):
            print(os.urandom(32).hex(), file=new, flush=True)
            os.link(new.name, path)  # appears whole, and never replaces one made meanwhile
    if path.stat().st_mode & 0o077:
        raise PermissionError(f"other users can read the key file {path}: run chmod 600 on it")
    try:
        secret = path.read_text("utf-8-sig").strip()
        public = z85.decode(zmq.curve_public(to_curve(secret)))
    except ValueError:
        raise ValueError(f"{path} is not a key file, which holds 64 hex digits") from None
    return KeyPair(public.hex(), secret)
