"""Deferred annotations, Pydantic models, lazy imports and sentinels, as notebooks write them."""

import sys

import pytest
from helpers import run_script

needs_315 = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")

PRELUDE = """
    import annotationlib, asyncio, dataclasses, gc, inspect, sys, typing, pytest
    @pk.remote
    class Box:
        def apply(self, function, *args): return function(*args)
        def echo(self, value): return value
    box = Box.spawn()
    def there(function, *args): return box.apply(function, *args).result(30)
    def tool(name, /, **arguments):
        result = forge.call(name, **arguments).result(30)
        assert not result.is_error, result.content
        return result.structured
"""
SENTINEL = "" if sys.version_info >= (3, 15) else "from typing_extensions import sentinel"


@pytest.fixture
def run(kernel):
    """Runs cells in turn, and gives the last."""
    kernel.run(PRELUDE)
    return lambda *cells: [kernel.run(cell) for cell in cells][-1]


def restart(kernel):
    kernel.restart()
    kernel.run(PRELUDE)


SELF_NAMING = {
    "dataclass": "@dataclasses.dataclass\nclass Node:\n    next: Node | None = None",
    "slots": "@dataclasses.dataclass(slots=True)\nclass Node:\n    next: list[Node] | Gone = None",
    "tuple": "class Node(typing.NamedTuple):\n    next: Node | None = None",
    "dict": "class Node(typing.TypedDict, total=False):\n    next: Node | None",
    "model": "import pydantic\nclass Node(pydantic.BaseModel):\n    next: Node | None = None",
    "local model": "import pydantic\ndef make(SECRET):\n"
    "    class Node(pydantic.BaseModel):\n        next: Node | None = None\n    return Node\n"
    "Node = make(SECRET)",
    "read early": "def Node(next: Later | None = None): ...\n"
    "Node.hints = annotationlib.get_annotations(Node, format=annotationlib.Format.FORWARDREF)",
    "validated": "import pydantic\n@pydantic.validate_call\ndef Node(size: int = 1): ...",
    "class variable": "def Node():\n    class Inner:\n        SECRET = 1\n        other = SECRET",
}


@pytest.mark.parametrize("definition", SELF_NAMING.values(), ids=SELF_NAMING)
def test_an_annotation_takes_no_other_variable_along(run, definition):
    search = """
        def finds_it() -> bool:
            Node()
            values = (value for holder in gc.get_objects() for value in gc.get_referents(holder))
            return any(type(v) is str and v.startswith("hunter-") and v[7:] for v in values)
    """
    secrets = 'SECRET, lock = f"hunter-{id(pk)}", __import__("threading").Lock()'
    run(secrets, definition, search, "forge = pk.Forge(); forge.tool(finds_it)")
    run("assert not there(finds_it) and not tool('finds_it')")
    run("assert there(lambda secret: finds_it(), SECRET)")


def test_the_rest_of_a_cell_s_text_stays_out_of_a_sandbox(run):
    cell = """
        KEY = "hunter-2"
        @dataclasses.dataclass
        class Node:
            next: Node | None = None
            def depth(self): return 1 / 0
        forge = pk.Forge()
        @forge.tool
        def known(fail: bool = False) -> str:
            if fail: Node().depth()
            import linecache
            return repr(linecache.cache)
    """
    run(cell, "assert 'def depth' in tool('known') and KEY not in tool('known')")
    run("assert 'return 1 / 0' in forge.call('known', fail=True).result(30).content")


def test_a_tool_that_would_take_every_variable_along_is_refused(tmp_path):
    script = """
        import types
        holder = types.SimpleNamespace(scope=globals())
        def peek() -> int: return len(holder.scope)
        try: pk.Forge().tool(peek)
        except pk.Unsendable as error: print(error)
    """
    assert "holds globals()" in run_script(script, tmp_path).stdout


def test_annotations_mean_in_an_actor_what_they_mean_in_a_cell(run):
    run(
        """
        if typing.TYPE_CHECKING:
            from torch import Tensor
        type Json = int | list[Json]
        type Pair[T] = tuple[T, T]
        @dataclasses.dataclass
        class Node:
            class Kind: ...
            kind: Kind | None = None
            next: Node | None = None
        class Movie(typing.TypedDict):
            title: str
            sequel: typing.NotRequired[Movie]
        class Point(typing.NamedTuple):
            x: Json
        def first[T: Nowhere, *Ts, **P](pair: Pair[T], f: typing.Callable[P, tuple[*Ts]]) -> T: ...
        def forward(x: Tensor, y: list[Node]) -> Later: ...
        Id = typing.NewType("Id", int)
        def amended(x: Id): ...
        amended.__annotations__["return"] = str
        def report():
            class Sequel(Movie):
                year: int
            with pytest.raises(NameError): forward.__annotations__
            hints = [typing.get_type_hints(x) for x in (Node, Sequel, Point, first, amended)]
            return (
                [{name: getattr(kind, "__name__", "") for name, kind in h.items()} for h in hints],
                annotationlib.get_annotations(forward, format=annotationlib.Format.STRING),
                hints[0]["kind"] == Node.Kind | None,
                dataclasses.fields(Node)[1].type.evaluate() == Node | None,
                Json.__value__ == int | list[Json],
                Pair.__value__ == tuple[Pair.__type_params__ * 2],
                repr(first.__type_params__).replace("~", ""),
            )
        """,
        "far = there(report); assert far == report() and all(far), far",
    )


@pytest.mark.parametrize("placement", ["process", "kernel"])
def test_annotations_may_name_what_does_not_exist(run, placement):
    model = f"""
        def helper(x: Frame): return x
        @pk.remote(placement={placement!r})
        class Model:
            weights: Tensor | None = None
            def __init__(self, size: Size = 1): ...
            def list(self) -> list[Item]: return []
            def run(self, x: torch.Tensor, n: int = 1) -> Later: return helper(x)
    """
    run(model, "model = Model.spawn(); assert model.run(1).result(30) == 1")
    assert run("model.run").text.endswith("run(x: torch.Tensor, n: int = 1) -> Later>")
    run(model, "pk.upgrade(model); assert str(inspect.signature(Model)) == '(size: Size = 1)'")


def test_reading_annotations_changes_no_code_and_editing_them_does(run):
    model = "@pk.remote\nclass Model:\n    size: int = 3\n    def get(self): return Plain"
    run("class Plain: ...", model, "model = await Model.spawn()")
    reading = "typing.get_type_hints(Model.__wrapped__), Plain.__annotations__, Plain.__annotate__"
    assert not run(reading).stderr and not run(model).stderr
    assert "older code" in run(model.replace("int", "float")).stderr


MODELS = """
    import pydantic
    class Config(pydantic.BaseModel):
        layers: list[Layer] = []
        rate: float = pydantic.Field(0.1, gt=0)
        parent: Config | None = None
        @pydantic.field_validator("rate")
        @classmethod
        def capped(cls, rate): return min(rate, 1.0)
    class Layer(pydantic.BaseModel):
        width: int = 8
    class Page[T](pydantic.BaseModel):
        items: list[T]
"""


def test_pydantic_models_validate_in_an_actor(run):
    run(
        MODELS,
        "made = there(lambda: Config(layers=[{'width': '2'}], rate=5, parent={}))",
        "assert made == Config(layers=[Layer(width=2)], rate=1, parent=Config())",
        "assert box.echo(made).result(30) == made",
        "assert there(lambda: Page[Layer](items=[{}]).items) == [Layer()]",
        "assert there(lambda page: page.items, Page[int](items=['1'])) == [1]",
        "with pytest.raises(pydantic.ValidationError): there(lambda: Config(rate=0))",
    )


KEPT = """
    @dataclasses.dataclass
    class Node:
        next: Node | None = None
    LAYERS = pydantic.TypeAdapter(list[Layer])
    @pydantic.validate_call
    def width_of(layer: Layer): return layer.width
    @pk.remote(keep=True)
    class Trainer:
        def __init__(self, config: Config, node: Node, device: Device = None):
            self.width, self.calls = width_of(LAYERS.validate_python([{}])[0]), 0
        def step(self): self.calls += 1; return self.calls
    trainer = Trainer.spawn(Config(layers=[Layer()]), Node(Node()), name="trainer")
"""


def test_a_kept_actor_is_adopted_while_its_models_are_unchanged(kernel, run):
    run(MODELS, "Config.model_json_schema(), inspect.signature(Config)", "Layer().width = 3", KEPT)
    run("assert trainer.step().result(30) == 1")
    restart(kernel)
    run("unrelated = object()", MODELS, KEPT, "assert trainer.step().result(30) == 2")
    edits = ("= 8", "= 9"), ("gt=0", "ge=0"), ("1.0", "2.0"), ("width: int", "width: float")
    for edit in (*edits, ('validator("rate"', 'validator("rate", mode="before"')):
        run("del Layer, Config", MODELS.replace(*edit))
        assert "argument config" in kernel.attempt(KEPT).traceback, edit


TYPES = """
    from typing import TYPE_CHECKING
    if TYPE_CHECKING:
        from collections.abc import Sequence
        from decimal import Decimal as Money
        from nowhere import Frame
    type Lines = Sequence[Line]
    @dataclasses.dataclass
    class Line:
        price: Money
        part: "Line | None" = None
"""


def test_a_tool_checks_types_that_only_a_type_checker_imports(kernel, run):
    total = """
        @forge.tool
        def total(lines: Lines, config: Config | None = None) -> Frame:
            return str(sum(line.price + line.part.price for line in lines))
    """
    run(TYPES, MODELS, "forge = pk.Forge()", total)
    run("assert tool('total', lines=[{'price': '0.1', 'part': {'price': '0.2'}}]) == '0.3'")
    run("assert 'array' in forge.call('total', lines=1).result(30).content")
    run("assert 'Money' not in globals()")
    for kind, cause in ("Frame", "No module named 'nowhere'"), ("Typo", "'Typo' is not defined"):
        refusal = kernel.attempt(f"@forge.tool\ndef bad(x: {kind}): ...").traceback
        assert "annotation of 'x' in bad" in refusal and cause in refusal


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_a_tool_cell_names_notebook_types_in_its_annotations(run, future):
    cell = f"""
        %%pulsing tool
        {future}
        @dataclasses.dataclass
        class Order:
            lines: Sequence[Line]
            layer: "Layer | None" = None
            kind: typing.Literal["lock"] = "lock"
        class Offer(Priced):
            count: int
        def cost(order: Order, offer: Offer | None = None) -> Frame:
            return str(order.lines[0].price * order.layer.width)
    """
    run("class Priced(typing.TypedDict):\n    price: float")
    run(TYPES, MODELS, "lock = __import__('threading').Lock()", cell)
    run("assert tool('cost', order={'lines': [{'price': '0.5'}], 'layer': {}}) == '4.0'")


def test_a_mounted_actor_and_a_contract_take_such_annotations(run):
    adder = """
        class Adds(typing.Protocol):
            def add(self, numbers: Sequence[int]) -> int: ...
        @pk.remote
        class Adder:
            def add(self, numbers: Sequence[int]) -> Frame: return sum(numbers)
    """
    run(TYPES, adder, "adder = pk.extensions.mount('adder@1', Adder.spawn())")
    run("assert adder.add(numbers=[1, 2]).result(30) == 3")
    run("assert adder.add(numbers=['1']).exception(30).code == 'INVALID_ARGUMENT'")
    run("pk.extensions.deploy('sum@1', 'def add(numbers: list[int]) -> int: ...', contract=Adds)")


SENTINELS = """
    MISSING, _other = sentinel("MISSING"), sentinel("MISSING", repr="<other>")
    class Options: UNSET = sentinel("UNSET")
    @pk.remote(keep=True)
    class Cache:
        def __init__(self, empty=MISSING): self.held = empty, _other, Options.UNSET
        def holds(self, *values): return [a is b for a, b in zip(self.held, values)]
        def get(self, default: int | MISSING = MISSING): return default is MISSING, self.held
    cache = Cache.spawn(name="cache")
    assert cache.holds(MISSING, _other, Options.UNSET).result(30) == [True] * 3
    assert cache.holds(_other, MISSING).result(30) == [False] * 2
    assert cache.get().result(30) == (True, (MISSING, _other, Options.UNSET))
"""


def test_a_sentinel_is_one_object_everywhere(kernel, run):
    run(SENTINEL, SENTINELS, SENTINELS, "assert there(repr, _other) == '<other>'")
    run("local = [sentinel('A'), sentinel('A')]; assert box.echo(local).result(30) == local")
    run("assert Box.options(placement='kernel').spawn().echo(local).result(30) == local")
    run("assert there(lambda: dataclasses.MISSING) is dataclasses.MISSING")
    restart(kernel)
    limited = "@forge.tool\ndef head(n: int | MISSING = MISSING) -> bool: return n is MISSING"
    run(SENTINEL, SENTINELS, "forge = pk.Forge()", limited)
    run("assert tool('head') and not tool('head', n=1)")


LAZY = """
    lazy import colorsys, nowhere, helpers_here
    lazy import wsgiref.util, wsgiref.headers
    lazy import dbm.dumb as dumb
    lazy from graphlib import TopologicalSorter as Sorter
    lazy from tabnanny import check
    lazy from helpers_here import double
    def use(optional=False):
        if optional: nowhere.call()
        found = colorsys.ONE_THIRD, wsgiref.util.guess_scheme({}), len(wsgiref.headers.Headers())
        order = [*Sorter({1: []}).static_order()]
        return [*found, dumb.error.__name__, order, double(helpers_here.ONE)]
    WANTED = [1 / 3, "http", 0, "OSError", [1], 2]
    LAZIES = {"colorsys", "wsgiref", "dbm", "graphlib", "tabnanny"}
"""


@pytest.fixture
def lazy(run, tmp_path):
    (tmp_path / "helpers_here.py").write_text("ONE = 1\ndef double(x): return 2 * x")
    run("sys.modules.pop('colorsys', None); sys.modules.pop('graphlib', None);", LAZY)


@needs_315
def test_a_lazy_import_is_loaded_only_where_it_is_used(run, lazy):
    model = """
        @pk.remote
        class Model:
            sorter: Sorter
            def run(self, x: dumb.error = None, f: check = None): return use()
        model = Model.spawn()
    """
    run(model, "assert model.run().result(30) == WANTED; repr(model.run)")
    run("with pytest.raises(ImportError, match='nowhere'): there(use, True)")
    assert run("%%pulsing in model\n'tabnanny' in sys.modules, dumb.error is OSError").displays == [
        {"text/plain": "(False, True)"}
    ]
    run("forge = pk.Forge()\n@forge.tool\ndef used() -> list: return use()")
    run("%%pulsing tool\ndef in_cell() -> list: return [colorsys.ONE_THIRD, double(1)]")
    run("assert tool('used') == WANTED and tool('in_cell') == [1 / 3, 2]")
    assert run("LAZIES & sys.modules.keys()").text == "set()"


@needs_315
def test_using_a_lazy_import_changes_no_code(kernel, run, lazy):
    kept = """
        @pk.remote(keep=True)
        class Model:
            def __init__(self): self.found, self.calls = use(), 0
            def step(self): self.calls += 1; return self.calls
        model = Model.spawn(name="model")
    """
    run("@pk.remote\nclass User:\n    def run(self): return use()\nuser = await User.spawn()")
    assert not run("use()").stderr and not run(LAZY).stderr
    run("use()", kept, "assert model.step().result(30) == 1")
    restart(kernel)
    run(LAZY, kept, "assert model.step().result(30) == 2")
    assert "older code" in run("lazy from tabnanny import check as Sorter").stderr


def test_a_tool_has_an_event_loop(run):
    waiting = """
        forge = pk.Forge()
        @forge.tool
        def wait() -> int: return asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 1))
    """
    code = "import asyncio; asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 2))"
    run(waiting, f"assert tool('wait') == 1 and tool('python', code={code!r})['value'] == 2")


def test_an_actor_s_process_pool_runs_a_notebook_function(run):
    child = """
        def in_a_child():
            import multiprocessing
            answers = multiprocessing.SimpleQueue()
            multiprocessing.Process(target=lambda: answers.put(7)).start()
            return answers.get()
    """
    run(child, "assert there(in_a_child) == 7")
