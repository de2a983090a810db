"""The text of cells, which is in no file, and so must travel with code and tracebacks."""

import linecache
import os


def cell_source(filename: str) -> list[str] | None:
    """The lines of a cell, which only this process's line cache has."""
    entry = linecache.cache.get(filename)
    if entry and len(entry) == 4 and entry[1] is None:
        return entry[2]
    return None


def remember_source(filename: str, lines: list[str]) -> None:
    if filename not in linecache.cache or not os.path.exists(filename):
        linecache.cache[filename] = sum(map(len, lines)), None, lines, filename
