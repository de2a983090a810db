"""The two rules: a shared array is one array, and an ordinary array is a value."""

import ctypes
import dataclasses
import gc
import os
import pickle
import select
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import PATIENCE, Gate, eventually, family, file_behind, run_script
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import pulsing_kernel as pk
from pulsing_kernel.shm.budget import available_memory

SIZES = [1, 1000, 20_000, 1_000_000]  # inline, spilled and lent


@pk.remote
class Box:
    def run(self, function, *args):
        return function(*args)

    def put(self, value):
        self.value = value

    def apply(self, function):
        return function(self.value)


@pytest.fixture
def box(node):
    return Box.spawn()


def same(value):
    return value


def fill(array, value):
    array[...] = value


def transport():
    return pk.request("metrics@1", "transport").result()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("placement", ["process", "kernel"])
def test_a_shared_array_is_one_array(node, placement, size):
    box, array = Box.options(placement=placement).spawn(), pk.shm.share(np.zeros(size))
    box.put(array).result()
    array[0] = 1
    assert box.apply(np.sum).result() == 1
    box.run(fill, array[::2], 2).result()
    assert array[::2].sum() == array.sum() == 2 * len(array[::2])
    assert np.shares_memory(box.apply(same).result(), array)


@pytest.mark.parametrize("size", SIZES)
def test_an_ordinary_array_is_as_it_was_when_the_call_was_made(box, tmp_path, size):
    gate, array = Gate(tmp_path / "gate"), np.zeros(size)
    box.run(gate.wait)
    calls = []
    for value in range(6):
        array[:] = value
        calls.append(box.run(same, array))
    gate.open()
    results = pk.gather(calls).result()
    assert [(r.min(), r.max(), r.flags.writeable) for r in results] == [
        (v, v, True) for v in range(6)
    ]
    assert not any(map(pk.shm.is_shared, results))


@pytest.mark.parametrize("size", SIZES)
def test_a_kept_argument_is_not_overwritten_by_later_ones(box, size):
    box.put(np.full(size, 7.0)).result()
    for value in range(5):
        box.run(fill, np.full(size, float(value)), -1).result()
    assert box.apply(lambda kept: set(kept)).result() == {7.0}


def test_a_receivers_forked_child_has_its_own_copy(box):
    def fork(array):
        go, went = os.pipe()
        if (pid := os.fork()) == 0:
            array[0] = -1
            os.read(go, 1)
            os._exit(int(array[1:].max() != 7))
        return pid, went

    def finish(pid, went):
        os.write(went, b"x")
        return os.waitpid(pid, 0)[1]

    child = box.run(fork, np.full(1_000_000, 7.0)).result()
    for _ in range(3):
        assert box.run(np.min, np.full(1_000_000, 9.0)).result() == 9
    assert box.run(finish, *child).result() == 0


def test_buffers_are_reused_and_then_let_go(box):
    def buffers():
        with open("/proc/self/maps") as maps:
            return {line.split()[4] for line in maps if "pulsing-pooled" in line}

    earlier = buffers()
    for _ in range(20):
        box.run(len, np.ones(1_111_111)).result()
    assert len(buffers() - earlier) == 1
    eventually(lambda: buffers() <= earlier and not box.run(buffers).result())


@st.composite
def views(draw):
    dtype = draw(
        hnp.scalar_dtypes()
        | hnp.byte_string_dtypes()
        | hnp.unicode_string_dtypes()
        | hnp.array_dtypes()
    )
    shape = draw(hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
    if shape and draw(st.booleans()):  # large enough to leave the frame
        shape = (*shape[:-1], shape[-1] * draw(st.sampled_from([300, 3000])))
    count = int(np.prod(shape)) * dtype.itemsize
    noise = np.random.default_rng(draw(st.integers(0, 9))).bytes(count)
    base = np.ndarray(shape, dtype, bytearray(noise), order=draw(st.sampled_from("CF")))
    index = (*(draw(st.slices(n)) for n in shape), ...)
    axes = draw(st.permutations(range(len(shape))))
    return base, lambda array: array[index].transpose(axes)


def test_any_view_of_any_dtype_arrives_as_pickle_would_have_it(box):
    @given(views(), st.sampled_from(["ordinary", "shared", "readonly"]))
    @settings(
        max_examples=400, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    def check(case, mode):
        base, view = case
        expected = pickle.loads(pickle.dumps(np.ascontiguousarray(view(base)), 5))
        sent = view(base if mode == "ordinary" else pk.shm.share(base, readonly=mode == "readonly"))
        back = box.run(same, sent).result()
        assert (back.dtype, back.shape) == (base.dtype, sent.shape)
        assert back.tobytes() == expected.astype(base.dtype).tobytes()
        assert back.flags.writeable == (mode != "readonly")
        if mode != "ordinary" and sent.size:
            assert (back.strides, back.ctypes.data) == (sent.strides, sent.ctypes.data)

    check()


@pytest.mark.parametrize(
    "array",
    [
        np.broadcast_to(np.arange(3), (100_000, 3)),
        np.array(["a", "é" * 50], dtype=np.dtypes.StringDType()),
        np.array([{"a": 1}, None], dtype=object),
        np.ma.masked_array([1, 2, 3], mask=[0, 1, 0]),
        np.rec.array([(1, 2.0)], names="a,b"),
        np.zeros(3, np.dtype([("a", "u1"), ("b", "f8")], align=True)),
    ],
    ids=lambda array: type(array).__name__,
)
def test_unusual_arrays_keep_their_type_and_values(box, array):
    values = [array] if array.dtype.hasobject else [array, pk.shm.share(array)]
    for value in values:
        back = box.run(same, value).result()
        assert (type(back), back.dtype, back.tolist()) == (type(array), array.dtype, array.tolist())
        assert pk.shm.is_shared(back) == (value is not array)


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.array([None]), "pointers to objects"), ([1, 2], "no array to share")],
)
def test_share_refuses_what_it_cannot_share(value, message):
    with pytest.raises(TypeError, match=message):
        pk.shm.share(value)


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_readonly_array_cannot_be_changed_by_anyone(box, size):
    source = pk.shm.share(np.ones(size))
    array = pk.shm.share(source, readonly=True)
    source[:] = 5
    with pytest.raises(ValueError, match="read-only"):
        box.run(fill, array, 0).result()
    box.run(lambda a: np.add.at(a, [0], 1), array).exception()  # it ignores the flag
    assert array.sum() == size
    assert box.run(len, array).result() == size


def test_the_rules_hold_inside_containers_frames_and_tables(box):
    @dataclasses.dataclass
    class Batch:
        shared: object
        plain: object

    shared, plain = pk.shm.zeros(100_000), np.zeros(100_000)
    box.run(
        lambda b: [fill(a, 1) for a in (b["x"][0].shared, b["x"][0].plain)],
        {"x": [Batch(shared, plain)]},
    ).result()
    assert (shared.sum(), plain.sum()) == (100_000, 0)

    frame = pd.DataFrame(
        {"n": np.arange(100_000), "s": "é", "t": pd.Timestamp("2020-01-01", tz="UTC")}
    )
    table = pa.Table.from_pandas(frame)
    for value in (frame, table):
        assert box.run(same, value).result().equals(value)
        value_shared, before = pk.shm.share(value), transport()["copied_bytes"]
        back = box.run(same, value_shared).result()
        assert back.equals(value)
        assert pk.shm.is_shared(back)
        assert transport()["copied_bytes"] - before < 1000
    column = box.run(same, pd.DataFrame({"x": shared}, copy=False)).result()["x"]
    assert np.shares_memory(column.to_numpy(), shared)


def test_a_slice_of_a_text_column_travels_without_the_rest(box):
    frame = pd.DataFrame({"s": [f"row {i}" for i in range(200_000)]})
    for part in (frame[100:200], frame[1:]):
        before = transport()["copied_bytes"]
        assert box.run(same, part).result().equals(part)
        assert transport()["copied_bytes"] - before < 50 * len(part)


def test_hundreds_of_large_arrays_fit_in_one_call(box):
    arrays = [np.full(40_000, i) for i in range(100)] + [pk.shm.zeros(70_000) for _ in range(300)]
    back = box.run(same, arrays).result()
    assert [int(array[-1]) for array in back] == [*range(100), *[0] * 300]
    assert sum(map(pk.shm.is_shared, back)) == 300


def test_metrics_tell_shared_bytes_from_copied_ones(box):
    shared, before = pk.shm.zeros(1000, "u1"), transport()
    box.run(len, shared).result()
    box.run(len, np.zeros(500_000, "u1")).result()
    change = {key: value - before[key] for key, value in transport().items()}
    assert change == {
        "messages": 2,
        "zero_copy_bytes": 1000,
        "copied_bytes": 500_000,
        "fallbacks": 0,
        "network_bytes": 0,
    }


def test_a_slice_outlives_its_array_its_maker_and_the_node(fresh_node):
    box = Box.spawn()
    piece = box.run(lambda: pk.shm.share(np.arange(1_000_000))[5:8]).result()
    pk.shutdown()
    gc.collect()
    assert piece.tolist() == [5, 6, 7]
    assert Box.spawn().run(np.sum, piece).result() == 18


def test_one_readers_exit_does_not_disturb_the_others(box, capfd):
    pk.shm.publish("numbers", np.arange(1_000_000))
    reader = Box.spawn()
    assert reader.run(lambda: pk.shm.open("numbers")[-1]).result() == 999_999
    pk.stop(reader)
    assert box.run(lambda: pk.shm.open("numbers")[-1]).result() == 999_999
    pk.shm.unpublish("numbers")
    assert capfd.readouterr().err == ""


def test_publishing_again_makes_a_generation_and_old_views_stay(box):
    assert pk.shm.publish("weights", {"w": np.zeros(3), "step": 1}) == 1
    old = pk.shm.open("weights")
    assert pk.shm.publish("weights", {"w": np.ones(3), "step": 2}) == 2
    assert box.run(lambda: pk.shm.open("weights")["step"]).result() == 2
    pk.shm.unpublish("weights")
    assert old["w"].tolist() == [0, 0, 0]
    with pytest.raises(pk.ServiceError, match="nothing is published as 'weights'"):
        pk.shm.open("weights")


def test_memory_is_freed_with_its_last_view(fresh_node):
    def holders():
        regions = pk.request("shm@1", "list").result()["regions"]
        own = [{"shape": [1000, 1001], "dtype": "float64"}]
        return [len(region["holders"]) for region in regions if region["arrays"] == own]

    box, array = Box.spawn(), pk.shm.zeros((1000, 1001))
    box.put(array[:1]).result()
    eventually(lambda: holders() == [2])
    del array
    eventually(lambda: holders() == [1])
    box.put(None)
    eventually(lambda: holders() == [])


def test_memory_is_freed_when_every_process_is_killed(kernel):
    kernel.run("pk.shm.publish('big', pk.shm.zeros(1 << 30, 'u1'), keep=True)")
    libc, processes, delete_self = ctypes.CDLL(None), family(kernel.pid), 0x400
    descriptors = Path(f"/proc/{kernel.node_pid}/fd").iterdir()
    (memory,) = [fd for fd in descriptors if fd.exists() and fd.stat().st_size >= 1 << 30]
    with open(libc.inotify_init(), "rb") as freed:  # Linux reports when its last holder has gone
        assert libc.inotify_add_watch(freed.fileno(), bytes(memory), delete_self) > 0
        for pid in processes:
            os.kill(pid, signal.SIGSTOP)
        assert not select.select([freed], [], [], 0)[0]
        for pid in reversed(processes):
            os.kill(pid, signal.SIGKILL)
        assert select.select([freed], [], [], PATIENCE)[0]


def test_dev_shm_is_not_used_and_too_much_is_a_catchable_error(box):
    shared = pk.shm.share(np.ones(256 << 20, "u1"))
    assert box.run(np.sum, shared).result() == 256 << 20
    assert file_behind(shared).startswith("/memfd:")
    assert box.run(file_behind, shared).result().startswith("/memfd:")
    huge = np.broadcast_to(np.ones(1), (1 << 40,))
    for attempt in (
        lambda: pk.shm.empty(1 << 40),
        lambda: pk.shm.share(huge),
        lambda: box.put(huge),
    ):
        with pytest.raises(MemoryError, match="bytes are free"):
            attempt()


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/pod/box", "pod", ("max", "current", "inactive_file")),
        (
            "4:memory:/pod/box",
            "memory/pod",
            ("limit_in_bytes", "usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_cgroups_limit_counts_as_the_machines(tmp_path, membership, folder, names):
    files = {
        "proc/meminfo": "MemAvailable: 1000 kB",
        "proc/self/cgroup": membership,
        f"cgroup/{folder}/memory.{names[0]}": "5000",
        f"cgroup/{folder}/memory.{names[1]}": "3000",
        f"cgroup/{folder}/memory.stat": f"{names[2]} 500",
        f"cgroup/{folder}/box/memory.{names[0]}": "max",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(f"{tmp_path}/proc", f"{tmp_path}/cgroup") == 2500


def test_thousands_of_arrays_fit_under_a_low_descriptor_limit(tmp_path):
    script = """
        import numpy as np
        @pk.remote
        class Store:
            kept = []
            def keep(self, arrays): self.kept += arrays; return sum(int(a[0]) for a in self.kept)
        store = Store.spawn()
        print(store.keep([pk.shm.share(np.full(500, i)) for i in range(10_000)]).result())
        print(pk.gather([store.keep([np.full(40_000, 1)]) for _ in range(600)]).result()[-1])
    """
    done = run_script(script, tmp_path, prefix=["prlimit", "--nofile=256"])
    assert done.stdout.split() == ["49995000", "49995600"]


def test_an_unread_result_can_be_collected_as_part_of_a_cycle(tmp_path):
    script = """
        import gc, numpy as np
        @pk.remote
        class Maker:
            def make(self): return np.ones(1_000_000)
        cycle = [Maker.spawn().make()]
        cycle.append(cycle)
        next(pk.as_completed(cycle[:1]))
        del cycle
        gc.collect()
        print("alive")
    """
    assert run_script(script, tmp_path).stdout == "alive\n"


@pytest.mark.parametrize("size", [16 << 20, (18 << 20) - 64, 21_000_001])
def test_values_that_get_huge_pages_arrive_whole(node, size):
    array = np.random.default_rng(size).integers(1, 255, size, "u1")
    keeper = pk.remote(list).spawn()
    keeper.extend([b"a" * 100_000, array.tobytes(), array, pk.shm.share(array)]).result()
    _, text, ordinary, shared = keeper.copy().result()
    assert text == array.tobytes() == ordinary.tobytes() == shared.tobytes()


@pytest.mark.parametrize(
    "view",
    [
        lambda grid: grid,
        lambda grid: grid.T,
        lambda grid: grid[::-1, ::2],
        lambda grid: grid.reshape(1, -1)[:, 1::2],
        lambda grid: grid.view([("a", "i4"), ("b", "i4")]),
        lambda grid: np.broadcast_to(grid[0], grid.shape),
    ],
)
def test_a_copy_that_several_cores_make_arrives_whole(box, view):
    grid = np.arange(2101 * 2103).reshape(2101, 2103)
    for _ in range(3):  # later calls use the first one's buffer
        grid += 1
        assert np.array_equal(box.run(same, view(grid)).result(), view(grid))


@pytest.mark.parametrize("position", range(3))
def test_one_large_array_among_plain_arguments_keeps_its_place(node, position):
    class Echo:
        def back(self, *args, **kwargs):
            return args, kwargs

    array = np.arange(400_000, dtype="c8").reshape(200, -1)[::-1, ::2]
    args = ["text", None]
    args.insert(position, array)
    arrived, keywords = pk.remote(Echo).spawn().back(*args, scale=0.5).result()
    np.testing.assert_array_equal(arrived[position], array, strict=True)
    assert [a for a in arrived if type(a) is not np.ndarray] == ["text", None]
    assert keywords == {"scale": 0.5}
