"""Where code comes from: an installed library, the user's files, or a cell, which is in no file."""

import linecache
import marshal
import os
import sys
from importlib.machinery import PathFinder
from types import CodeType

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


def load_excerpt(data: bytes, lines: list[str]) -> CodeType:
    """Unmarshal code, and add its lines to those that are known of its file."""
    code: CodeType = marshal.loads(data)
    known, start = cell_source(code.co_filename) or [], code.co_firstlineno - 1
    known += ["\n"] * (start - len(known))
    known[start : start + len(lines)] = lines
    remember_source(code.co_filename, known)
    return code


def is_library(module_name: str | None) -> bool:
    """Whether a module is installed software, as opposed to code that the user is editing."""
    if not module_name or module_name == "__main__" or module_name not in sys.modules:
        return False
    file = getattr(sys.modules[module_name], "__dict__", {}).get("__file__")
    return not isinstance(file, str) or is_library_file(file)


def own_file(module: str) -> str | None:
    """The file of one of the user's own modules, whether it has been imported yet or not."""
    spec = getattr(sys.modules.get(module), "__spec__", None) or PathFinder.find_spec(module)
    if spec and spec.has_location and spec.origin and not is_library_file(spec.origin):
        return str(spec.origin)
    return None


def is_library_file(file: str) -> bool:
    return file.startswith(_LIBRARY_FOLDERS) or "-packages/" in file
