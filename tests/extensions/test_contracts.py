"""Which changes of a signature keep its contract."""

import typing
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulsing_kernel.extensions import contracts, python
from pulsing_kernel.extensions.schemas import fits, schema_of
from pulsing_kernel.extensions.sources import Invalid


def operations(signature):
    return python.parse(f"def f{signature}: ...")[0].operations


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ("(a: int) -> int", "(a: float, b: str = '') -> Literal[1, 2]", True),
        ("(a: int, b: str) -> float", "(*, b: 'Optional[str]', a) -> int", True),
        ("(a: List[int]) -> Any", "(a: Sequence[int | None]) -> str", True),
        ("(a: int) -> list[float]", "(a: int) -> tuple[int, float]", True),
        ("(a: np.ndarray) -> dict", "(a: NDArray[np.float32]) -> dict[str, int]", True),
        ("(a: float) -> int", "(a: int) -> int", False),
        ("(a: int = 1) -> int", "(a: int) -> int", False),
        ("(a: int) -> int", "(b: int) -> int", False),
        ("(a: int) -> int", "(a: int) -> int | None", False),
        ("(a: int) -> int", "(a: int) -> bool", False),
        ("(a: int) -> int", "(a: int)", False),
        ("(a: str) -> int", "(a: Literal['x']) -> int", False),
        ("(a: int) -> int", "(a: Annotated[int, Meta(ge=0)]) -> int", False),
        ("(a: np.ndarray) -> int", "(a: dict) -> int", False),
        ("(a: list[int]) -> int", "(a: tuple[int, int]) -> int", False),
    ],
)
def test_a_generation_may_take_more_and_return_less(old, new, kept):
    if kept:
        contracts.enforce(operations(old), operations(new))
    else:
        with pytest.raises(Invalid, match="new major"):
            contracts.enforce(operations(old), operations(new))


def test_a_protocol_s_types_meet_the_same_types_in_a_source():
    @dataclass
    class Item:
        size: float
        tags: list[str]

    class Packer(Protocol):
        def f(self, item: Item, room: np.typing.NDArray[np.float64], tries: int = 1) -> Item: ...

    record = "class Thing(TypedDict):\n    size: float\n    tags: list[{}]\n"
    function = "def f(item: Thing, room: np.ndarray, tries: int = 2) -> Thing: ..."
    contract = contracts.of_protocol(Packer)
    contracts.enforce(contract, python.parse(record.format("str") + function)[0].operations)
    with pytest.raises(Invalid, match=r"tags: list\[int\]"):
        contracts.enforce(contract, python.parse(record.format("int") + function)[0].operations)


ATOMS = [
    (int, -1),
    (float, 0.5),
    (str, "s"),
    (bool, True),
    (Any, {"k": [None]}),
    (Literal[1, 2], 2),
    (Annotated[int, msgspec.Meta(ge=0)], 0),
]
TYPED = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        inner.map(lambda pair: (list[pair[0]], [pair[1]] * 3)),
        inner.map(lambda pair: (dict[str, pair[0]], {"k": pair[1]})),
        inner.map(lambda pair: (tuple[pair[0], int], [pair[1], 1])),
        inner.map(lambda pair: (typing.Optional[pair[0]], None)),  # noqa: UP045
        inner.map(lambda pair: (typing.Optional[pair[0]], pair[1])),  # noqa: UP045
    ),
    max_leaves=2,
)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(TYPED, TYPED)
def test_a_value_of_a_type_that_fits_is_always_accepted(narrow, wide):
    assert fits(schema_of(narrow[0]), schema_of(narrow[0]))
    if fits(schema_of(narrow[0]), schema_of(wide[0])):
        msgspec.convert(narrow[1], wide[0])
