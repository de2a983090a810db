"""What every generation of a major must offer, so that no caller breaks."""

import inspect

from pulsing_kernel.extensions.schemas import fits, schema_of, spell
from pulsing_kernel.extensions.sources import Invalid
from pulsing_kernel.protocol import hints
from pulsing_kernel.protocol.errors import nearest
from pulsing_kernel.protocol.generations import Signature
from pulsing_kernel.protocol.signatures import body_type


def of_protocol(protocol: type) -> list[Signature]:
    """The public methods of a `typing.Protocol`."""
    if not isinstance(protocol, type):
        raise TypeError(f"a contract is a typing.Protocol class, not {protocol!r}")
    signatures = []
    for name, method in inspect.getmembers(protocol, inspect.isfunction):
        if name.startswith("_"):
            continue
        has_self = not isinstance(inspect.getattr_static(protocol, name), staticmethod)
        try:
            parameters = schema_of(body_type(method, has_self))
            returns = schema_of(hints.of_result(method))
        except TypeError as error:
            raise TypeError(f"in the contract's {protocol.__name__}.{name}: {error}") from None
        signatures.append(Signature(name, parameters, returns))
    if not signatures:
        raise TypeError(f"the contract {protocol.__name__} has no public method")
    return signatures


def enforce(contract: list[Signature], operations: list[Signature]) -> None:
    """A generation may add operations and optional parameters, take more and return less."""
    offered = {operation.name: operation for operation in operations}
    for promised in contract:
        if (operation := offered.get(promised.name)) is None:
            guess = nearest(promised.name, list(offered))
            raise Invalid(f"the contract needs {outline(promised)}, which is missing.{guess}")
        if breach := _breach(promised, operation):
            problem = f"{operation.name} {breach}, but the contract is {outline(promised)}"
            advice = "An incompatible change takes a new major."
            raise Invalid(f"{problem}. {advice}", operation.line)


def _breach(promised: Signature, operation: Signature) -> str | None:
    sent, taken = promised.parameters["properties"], operation.parameters["properties"]
    for name, kind in sent.items():
        if name not in taken:
            return f"has no parameter {name!r}"
        if not fits(kind, taken[name]):
            return f"takes {name}: {spell(taken[name])}"
    for name in operation.parameters["required"]:
        if name not in promised.parameters["required"]:
            return f"requires {name!r}"
    if not fits(operation.returns, promised.returns):
        return f"returns {spell(operation.returns)}"
    return None


def outline(signature: Signature) -> str:
    schema = signature.parameters
    parameters = (
        f"{name}: {spell(kind)}{'' if name in schema['required'] else ' = ...'}"
        for name, kind in schema["properties"].items()
    )
    return f"{signature.name}({', '.join(parameters)}) -> {spell(signature.returns)}"
