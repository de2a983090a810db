"""What a language supplies: a parser, a resolver, a packager, and an SDK to start."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pulsing_kernel.extensions import environments, javascript, python
from pulsing_kernel.extensions.sources import Source
from pulsing_kernel.protocol.errors import nearest
from pulsing_kernel.protocol.generations import Interface, Lock


class Language(NamedTuple):
    suffixes: tuple[str, ...]
    comment: str
    parse: Callable[[str], tuple[Interface, Any]]  # the interface, and the type of the settings
    sdk: Callable[[], dict[str, Any]]  # how a sandbox starts it, as arguments of `make_spec`
    resolve: Callable[..., Lock] | None = None  # None: it has no packages
    package: Callable[[Lock, list[str]], None] | None = None


LANGUAGES = {
    "python": Language(
        (".py",),
        "#",
        python.parse,
        lambda: {"entry": "pulsing_kernel.extensions.inside:load"},
        environments.resolve,
        environments.build,
    ),
    "javascript": Language((".mjs", ".js"), "//", javascript.parse, javascript.program),
}


def identify(source: Source, name: str | None) -> str:
    """The named language, or that of the file, or Python."""
    suffix = Path(source).suffix.lower() if isinstance(source, os.PathLike) else None
    name = name or next((n for n, kind in LANGUAGES.items() if suffix in kind.suffixes), "python")
    if name not in LANGUAGES:
        raise ValueError(f"there is no language {name!r}.{nearest(name, list(LANGUAGES))}")
    return name
