"""Sources that use deferred annotations, Pydantic models, lazy imports and sentinels."""

import sys
from decimal import Decimal

import pydantic
import pytest
from generating import rejection
from helpers import refusal

import pulsing_kernel as pk
from pulsing_kernel.extensions import deploy

GUARDED = """
import asyncio, dataclasses, typing
if typing.TYPE_CHECKING:
    from collections.abc import Sequence
    from decimal import Decimal
    from nowhere import Frame

type Prices = Sequence[Decimal]

class Settings:
    fees: Sequence[Decimal] = ()

def total(prices: Prices, line: Line) -> Decimal:
    return _same(sum(prices) + sum(settings.fees) + line.price + line.part.price)

def wait() -> int:
    return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 1))

@dataclasses.dataclass
class Line:
    price: Decimal
    part: Line | None = None

@dataclasses.dataclass
class _Unused:
    frame: Frame

def _same(x: Frame) -> Frame: return x
"""


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_annotations_may_name_later_classes_and_imports_for_type_checkers(name, future):
    deploy(name, future + GUARDED, settings={"fees": ["0.4"]})
    service, line = pk.service(name), {"price": "0.2", "part": {"price": "0.3"}}
    assert Decimal(service.total(prices=["0.1"], line=line).result()) == 1
    assert refusal(service.total(prices=["cheap"], line=line)) == "INVALID_ARGUMENT"
    assert service.wait().result() == 1


def test_an_operation_s_type_that_is_never_imported_is_named(name):
    cause = rejection(name, "def total(prices: Sequence[int]) -> int: ...").cause
    assert "'prices' in total" in cause and "'Sequence' is not defined" in cause


MODELS = """
from pydantic import BaseModel, Field

class Item(BaseModel):
    count: int = Field(gt=0)
    label: str = Field("none", alias="Label")
    parts: list[Item] = Field(default_factory=list)

items: list[Item] = []

def add(item: Item) -> list[Item]:
    items.append(item)
    return items

def first() -> Item:
    return items[0]

def export_state(): return items
def import_state(state: list[Item]): items.extend(state)
"""


class Item(pydantic.BaseModel):
    count: int


def test_pydantic_models_are_arguments_results_and_state(name):
    deploy(name, MODELS)
    service, first = pk.service(name), {"count": 1, "Label": "a", "parts": []}
    assert service.add(item={"count": 1, "Label": "a"}).result() == [first]
    assert refusal(service.add(item={"count": 0})) == "INVALID_ARGUMENT"
    deploy(name, MODELS + "# edited")
    assert service.first().result() == first
    assert service.add(item=Item(count=2)).result()[1]["count"] == 2
    (add, _) = pk.request("runtime@1", "services/get", {"id": name}).result()["manifest"][
        "operations"
    ]
    schema = add["schema"]["properties"]["item"]
    assert (schema["required"], [*schema["properties"]]) == (["count"], [*first])


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")
def test_lazy_imports_and_sentinels(name):
    source = """
lazy import nowhere
lazy import numpy as np
lazy from collections.abc import Sequence
MISSING = sentinel("MISSING")

def head(values: np.ndarray, counts: Sequence[int] | MISSING = MISSING) -> int:
    return int(values.sum() if counts is MISSING else values[: counts[0]].sum())
"""
    deploy(name, source)
    head = pk.service(name).head
    assert (head(values=[1, 2]).result(), head(values=[1, 2], counts=[1]).result()) == (3, 1)


def test_a_secret_in_a_model_is_refused_and_never_sent_masked(name):
    class Login(pydantic.BaseModel):
        key: pydantic.SecretStr

    deploy(name, "def echo(value: dict) -> dict: return value")
    with pytest.raises(pk.ServiceError, match="SecretStr"):
        pk.service(name).echo(value=Login(key="real")).result()


HOLDS_A_MODEL = """
import functools, numpy, pydantic
from pydantic import Field

class Part(pydantic.BaseModel, arbitrary_types_allowed=True):
    {member}

class State(pydantic.BaseModel):
    parts: dict[str, list[Part]]

state = State(parts={{"a": [Part(), Part()]}})

def change() -> None:
    part = state.parts["a"][1]
    {change}

def show() -> str: return repr([(part, part.__pydantic_private__) for part in state.parts["a"]])
def export_state(): return state
def import_state(old: State):
    global state
    state = old
"""


@pytest.mark.parametrize(
    ("member", "attribute"),
    [
        ("_seen: int = 0", "_seen"),
        ("hidden: int = Field(0, exclude=True)", "hidden"),
        ("renamed: int = Field(0, serialization_alias='other')", "renamed"),
    ],
)
def test_state_that_a_model_would_drop_is_named_and_stays_where_it_is(name, member, attribute):
    source = HOLDS_A_MODEL.format(member=member, change=f"part.{attribute} = 7")
    deploy(name, source)
    service = pk.service(name)
    service.change().result()
    with pytest.raises(pk.ServiceError, match=rf"State\.parts\['a'\]\[1\]\.{attribute} "):
        deploy(name, source + "# edited")
    assert "7" in service.show().result()


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("n: int = 0; _untouched: int = 3; hidden: int = Field(0, exclude=True)", "part.n = 7"),
        ("loss: float = 0.0", "part.loss = float('nan')"),
        ("weights: numpy.ndarray | None = None", "part.weights = numpy.arange(3.0)"),
        ("twice = functools.cached_property(lambda _: 2); n: int = 0", "part.n = part.twice"),
    ],
)
def test_a_model_that_loses_nothing_moves(name, member, change):
    source = HOLDS_A_MODEL.format(member=member, change=change)
    deploy(name, source)
    service = pk.service(name)
    service.change().result()
    before = service.show().result()
    deploy(name, source + "# edited")
    assert service.show().result() == before


def test_a_context_variable_lasts_from_one_async_operation_to_the_next(name):
    source = """
import contextvars
calls = contextvars.ContextVar("calls", default=0)

async def count() -> int:
    calls.set(calls.get() + 1)
    return calls.get()
"""
    deploy(name, source)
    assert [pk.service(name).count().result() for _ in range(2)] == [1, 2]
