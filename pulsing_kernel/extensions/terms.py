"""What the user decides about a generation, and its source cannot."""

from collections.abc import Mapping
from typing import Any

import msgspec

from pulsing_kernel.extensions import contracts, locks, records, sources
from pulsing_kernel.extensions.languages import LANGUAGES, identify
from pulsing_kernel.protocol.generations import Json, Program
from pulsing_kernel.protocol.wire import check_extension_id
from pulsing_kernel.sandbox.grants import make_spec, protect
from pulsing_kernel.sandbox.spec import Allow, Limits
from pulsing_kernel.worker_protocol.payload import pack

_SECONDS = 30.0
_MOST_SECONDS = 86400


class Terms:
    """Checked when they are made, so that the user's mistake is never blamed on a candidate."""

    def __init__(
        self,
        service: str,
        *,
        allow: Allow | None = None,
        timeout: float | None = None,
        limits: Limits | None = None,
        contract: type | None = None,
        remote: bool = False,
        sandbox: bool = True,
    ) -> None:
        check_extension_id(service)
        protect(records.archive_folder())
        make_spec(None, allow, limits, sandbox=sandbox)
        if timeout is None:
            timeout = _SECONDS if limits is None else limits.seconds
        if not isinstance(timeout, int | float) or not 0 < timeout <= _MOST_SECONDS:
            raise ValueError(f"timeout must be from 0 to {_MOST_SECONDS:,} s, not {timeout!r}")
        self.allow = allow or Allow()
        self.limits = msgspec.structs.replace(limits or Limits(), seconds=timeout)
        self.contract = None if contract is None else contracts.of_protocol(contract)
        self.remote = bool(remote)
        self._confined = sandbox
        self._specs: dict[tuple[str, ...], Json] = {}

    def sandbox_for(self, language: str, packages: list[str]) -> Json:
        if (key := (language, *packages)) not in self._specs:
            how = LANGUAGES[language].sdk()
            spec = make_spec(
                None, self.allow, self.limits, sandbox=self._confined, site=packages, **how
            )
            self._specs[key] = msgspec.to_builtins(spec)
        return self._specs[key]


def program_of(
    service: str, source: sources.Source, language: str | None, settings: Mapping[str, Any] | None
) -> Program:
    """A source that lists packages runs with the service's current lock."""
    text, language = sources.read(source), identify(source, language)
    values, arrays, _ = pack({} if settings is None else settings)
    if arrays or not isinstance(values, dict):
        raise TypeError("settings is a dict of JSON data. Send arrays to an operation.")
    try:
        locked = bool(sources.metadata(text, LANGUAGES[language].comment).dependencies)
    except sources.Invalid:  # validation will say so
        locked = False
    return Program(text, language, values, locks.stored(service) if locked else None)
