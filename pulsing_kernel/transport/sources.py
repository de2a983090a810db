"""Where code comes from: an installed library, the user's files, or a cell, which is in no file."""

import linecache
import os
import sys

_LIBRARY_FOLDERS = os.__file__.removesuffix("os.py"), __file__.removesuffix("transport/sources.py")


def cell_source(filename: str) -> list[str] | None:
    """The lines of a cell, which only this process's line cache has."""
    entry = linecache.cache.get(filename)
    if entry and len(entry) == 4 and entry[1] is None:
        return entry[2]
    return None


def remember_source(filename: str, lines: list[str]) -> None:
    if filename not in linecache.cache or not os.path.exists(filename):
        linecache.cache[filename] = sum(map(len, lines)), None, lines, filename


def is_library(module_name: str | None) -> bool:
    """Whether a module is installed software, as opposed to code that the user is editing."""
    if not module_name or module_name == "__main__" or module_name not in sys.modules:
        return False
    file = getattr(sys.modules[module_name], "__dict__", {}).get("__file__")
    return not isinstance(file, str) or is_library_file(file)


def is_library_file(file: str) -> bool:
    return file.startswith(_LIBRARY_FOLDERS) or "-packages/" in file
