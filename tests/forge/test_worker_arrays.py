import numpy as np
import pytest

import pulsing_kernel as pk

RETURN = """
import ctypes
fd = ctypes.CDLL(None).memfd_create(b"x", 2)  # MFD_ALLOW_SEALING
{fill}
array = {{"dtype": "|u1", "shape": [{size}], "fd": 0}}
send(result | {{"value": "a", "arrays": {{"a": array}}}}, [fd])
"""
SEVENS = "os.write(fd, bytes([7]) * 8192)"


def test_arrays_of_every_plain_kind_and_layout_come_back_equal(start_worker):
    grid = np.arange(6000.0).reshape(60, 100)
    arrays = [
        *(grid.astype(kind) for kind in ("?", "i1", ">i4", "f2", "c16", "M8[s]", "S3", "U2")),
        *(grid.T, grid[::-2, 1::3], grid[:0], grid[0, :3], np.array(1.5), np.array([np.nan])),
        *(pk.shm.share(grid)[5:], pk.shm.share(np.ones((500, 500))).T),
    ]
    back = start_worker().call("echo", {"nested": [arrays], "n": np.int8(3)}).result(30)
    assert back["n"] == 3
    for sent, received in zip(arrays, back["nested"][0], strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)
        assert received.flags.writeable and not pk.shm.is_shared(received)


def test_many_arrays_need_few_descriptors(start_worker):
    arrays = [np.full(200, n) for n in range(2000)] + [pk.shm.zeros(70_000) for _ in range(70)]
    back = start_worker().call("echo", arrays).result(30)
    assert [a.sum() for a in back] == [a.sum() for a in arrays]


@pytest.mark.parametrize(
    "array", [np.array([None]), np.zeros(2, "i4,f4"), np.ma.array([1], mask=1)]
)
def test_an_array_that_is_not_a_plain_grid_is_refused(start_worker, array):
    assert start_worker().call("echo", array).exception().code == "INVALID_ARGUMENT"


@pytest.mark.parametrize(
    "attempt",
    [
        "os.pwrite(fds[0], b'x', 0)",
        "os.ftruncate(fds[0], 0)",
        "mmap.mmap(fds[0], 0)",
        "os.open(f'/proc/self/fd/{fds[0]}', os.O_RDWR)",
        "os.truncate(f'/proc/self/fd/{fds[0]}', 0)",
        "os.fchmod(fds[0], 0o600)",
        "os.chmod(f'/proc/self/fd/{fds[0]}', 0o600)",
        "fcntl.fcntl(fds[0], 1033, 8)",  # F_ADD_SEALS, F_SEAL_WRITE
    ],
)
def test_the_descriptor_of_a_lent_array_gives_no_way_to_write(start_worker, attempt):
    shared = pk.shm.share(np.full(1 << 20, 7, "u1"))
    code = f"""
try: {attempt}; refused = False
except OSError: refused = True
send(result | {{"value": [refused, os.pread(fds[0], 1, 0)[0]]}})"""
    assert start_worker("by_hand").call(code, shared).result(30) == [True, 7]
    shared += 1
    assert (shared == 8).all()


def test_nothing_done_to_a_returned_array_later_reaches_the_kernel(start_worker):
    worker = start_worker("by_hand")
    returned = worker.call(RETURN.format(fill=SEVENS, size=8192)).result(30)
    worker.call("os.pwrite(fd, b'x', 0); os.ftruncate(fd, 1); send(result)").result()
    assert (returned == 7).all()


@pytest.mark.parametrize(
    ("fill", "size", "words"),
    [
        (SEVENS, 8193, "is not in 8,192 bytes"),
        ("os.ftruncate(fd, 10**9)", 10**9, "holes"),
        ("fd = os.pipe()[0]", 1, "not valid"),
    ],
)
def test_a_false_description_of_an_array_is_refused(start_worker, fill, size, words):
    with pytest.raises(pk.ServiceError, match=words):
        start_worker("by_hand").call(RETURN.format(fill=fill, size=size)).result(30)
