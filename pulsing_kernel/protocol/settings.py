"""Settings, which come from environment variables, and the sizes that users write."""

import os
import re

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40}


def parse_size(size: object, what: str) -> int:
    """Bytes, from a number or from text such as "2GB" or "512 MiB"."""
    match = re.fullmatch(r"([0-9.]+(?:e\+?\d+)?) *([kmgt]i?|)b?", str(size).strip().lower())
    try:
        if match and (count := int(float(match[1]) * _UNITS[match[2]])) > 0:
            return count
    except ValueError, OverflowError:
        pass
    raise ValueError(f'{what} must be a size such as "2GB" or "512MiB", not {size!r}')


def shm_quota() -> int:
    """Bytes that the node may hold for names and descriptors."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return parse_size(os.environ.get("PULSING_SHM_QUOTA") or physical, "PULSING_SHM_QUOTA")


def keep_seconds() -> float:
    """How long kept actors and arrays wait for a new kernel."""
    text = os.environ.get("PULSING_KEEP_SECONDS") or "600"
    if not re.fullmatch(r"\d+(\.\d*)?", text):
        raise ValueError(f"PULSING_KEEP_SECONDS must be a number of seconds, not {text!r}")
    return float(text)


def archive_folder() -> str:
    """Where generations and locks are kept: beside the notebook, or in the working folder."""
    beside = os.path.dirname(os.environ.get("JPY_SESSION_NAME", ""))
    home = beside if os.path.isabs(beside) and os.path.isdir(beside) else ""
    return os.path.abspath(os.environ.get("PULSING_ARCHIVE") or os.path.join(home, ".pulsing"))


def make_archive_folder(folder: str | os.PathLike[str]) -> None:
    """Settings and logs may be private, so only the user reads it, and git leaves it out."""
    if not os.path.isdir(folder):
        os.makedirs(folder, 0o700, exist_ok=True)
        with open(os.path.join(folder, ".gitignore"), "w") as file:
            file.write("*\n")


def cache_folder() -> str:
    """Where the environments of extensions are built."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.abspath(os.path.join(cache, "pulsing"))
