"""The validate stage: all that can be known about a source without running it."""

import os
import platform
import threading
from typing import Any, NamedTuple

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pulsing_kernel.extensions import contracts, environments, sources
from pulsing_kernel.extensions.languages import LANGUAGES
from pulsing_kernel.extensions.schemas import schema_of
from pulsing_kernel.extensions.sources import Invalid, Metadata, at_line
from pulsing_kernel.protocol.generations import Interface, Needs, Program, Signature
from pulsing_kernel.sandbox.grants import within
from pulsing_kernel.sandbox.spec import Allow
from pulsing_kernel.worker_protocol.frames import over_budget

MOST_OPERATIONS = 256
_NESTING = 8
_parsing = threading.Lock()  # `ast` and the filters of warnings are not safe on several threads


class Valid(NamedTuple):
    interface: Interface
    packages: list[str]  # the folder of its environment, if it has one


def validate(service: str, program: Program, allow: Allow, contract: list[Signature]) -> Valid:
    """Raises Invalid."""
    language = LANGUAGES[program.language]
    if (name := program.source.strip()).endswith(language.suffixes) and len(name.split()) == 1:
        raise Invalid(f"a string is the source itself. For a file, pass Path({name[:200]!r})")
    with _parsing:
        interface, settings = language.parse(program.source)
    with at_line(None):
        interface.settings = settings and schema_of(settings)
        interface = _sendable(interface)
        metadata = sources.metadata(program.source, language.comment)
    contracts.enforce(contract, interface.operations)
    if not interface.operations:
        raise Invalid("there is no operation: a public function with annotations, at the top level")
    if len(interface.operations) > MOST_OPERATIONS:
        raise Invalid(f"there are more than {MOST_OPERATIONS} operations")
    _check_settings(settings, program.settings)
    if missing := _beyond(metadata.tool.pulsing, allow):
        raise Invalid(f"it needs more than was granted: pk.Allow({missing})", metadata.line)
    try:
        return Valid(interface, _packages(service, program, metadata))
    except (ValueError, InvalidSpecifier) as error:
        raise Invalid(str(error), metadata.line) from None


def _sendable(interface: Interface) -> Interface:
    """As JSON gives it back, with room for the requests that carry it."""
    text = msgspec.json.encode(interface)
    if excess := over_budget(b"[" * _NESTING + text + b"]" * _NESTING):
        raise Invalid(f"its schemas are too large: they have {excess}")
    return msgspec.json.decode(text, type=Interface)


def _check_settings(kind: Any, given: dict[str, Any]) -> None:
    if kind is None and given:
        raise Invalid(f"there is no Settings class to take {', '.join(given)}")
    try:
        if kind is not None:
            msgspec.convert(given, kind, str_keys=True)
    except (msgspec.ValidationError, TypeError) as error:
        raise Invalid(f"the settings do not fit its Settings class: {error}") from None


def _beyond(needs: Needs, allow: Allow) -> str:
    """What is needed and not granted, as arguments of Allow."""

    def outside(paths: tuple[str, ...], granted: list[str]) -> list[str]:
        return [p for p in paths if not any(within(_real(p), _real(folder)) for folder in granted)]

    missing = {
        "read": outside(needs.read, [*allow.read, *allow.write]),
        "write": outside(needs.write, list(allow.write)),
        "network": needs.network > allow.network,
        "gpu": needs.gpu > allow.gpu,
        "env": [name for name in needs.env if name not in allow.env],
        "services": [s for s in needs.services if not {s, s.split("/")[0]} & {*allow.services}],
    }
    return ", ".join(f"{name}={value!r}" for name, value in missing.items() if value)


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path.replace("\0", "")))


def _packages(service: str, program: Program, metadata: Metadata) -> list[str]:
    version = platform.python_version()
    if not SpecifierSet(metadata.requires_python).contains(version, prereleases=True):
        raise ValueError(f"it requires Python {metadata.requires_python}, and this is {version}")
    if not metadata.dependencies:
        return []
    if LANGUAGES[program.language].resolve is None:
        raise ValueError(f"a {program.language} extension cannot have dependencies")
    wanted, lock = map(environments.requirement, metadata.dependencies), program.lock
    how = f"pk.extensions.lock({service!r}, {metadata.dependencies!r})"
    if unlocked := [str(r) for r in wanted if not environments.satisfies(lock, r)]:
        raise ValueError(f"{', '.join(unlocked)} has not been allowed. To allow it: {how}")
    if lock is None:  # its markers leave nothing to install
        return []
    if not environments.is_built(lock):
        problem = "have not been fetched for this Python"
        if lock.runtime != environments.runtime():
            problem = f"were locked for {lock.runtime}, and this is {environments.runtime()}"
        raise ValueError(f"its packages {problem}. To fetch them: {how}")
    return [str(environments.folder_of(lock))]
