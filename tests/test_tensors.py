"""Torch tensors follow the same two rules as arrays."""

import pytest
from test_arrays import Box, fill, same

import pulsing_kernel as pk

torch = pytest.importorskip("torch")

DTYPES = [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.complex64]
DTYPES += [torch.int8, torch.int64, torch.uint16, torch.float8_e4m3fn]


@pytest.fixture(scope="module")
def box():
    """One actor for all, because importing torch is slow."""
    return Box.spawn()


def bits(tensor):
    return (
        tensor.clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8).tolist()
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_and_layout_keeps_its_bits(box, dtype):
    generator = torch.Generator().manual_seed(0)
    base = torch.randint(256, (6, 64), dtype=torch.uint8, generator=generator).view(dtype)
    for source in (base, pk.shm.share(base)):
        for view in (
            source,
            source.T,
            source[1::2, 2:],
            source[2, 3],
            source[:0],
            source[0].expand(3, -1),
        ):
            back = box.run(same, view).result()
            assert (back.dtype, back.shape, bits(back)) == (dtype, view.shape, bits(view))


@pytest.mark.parametrize("size", [4, 1_000_000])
def test_writes_reach_a_shared_tensor_and_not_an_ordinary_one(box, size):
    plain = torch.zeros(size, dtype=torch.bfloat16)
    shared, frozen = pk.shm.share(plain), pk.shm.share(plain, readonly=True)
    pk.gather([box.run(fill, tensor[1::2], 1) for tensor in (plain, shared, frozen)]).result()
    assert [int(t.count_nonzero()) for t in (plain, shared, frozen)] == [0, size // 2, 0]
    assert [pk.shm.is_shared(t) for t in (plain, shared, frozen)] == [False, True, True]


def test_a_tensor_over_a_shared_array_is_shared(box):
    array = pk.shm.zeros(10, "float32")
    box.run(fill, torch.from_numpy(array), 3).result()
    assert array.sum() == 30


def test_a_model_keeps_its_parameters_and_can_train(box):
    def step(model):
        model(torch.ones(1, 300)).sum().backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
        return model

    model = torch.nn.Linear(300, 300)
    trained = box.run(step, model).result()
    assert type(trained.weight) is torch.nn.Parameter
    assert torch.equal(trained.weight, model.weight - 1)
    shared = pk.shm.share(model)
    box.run(step, shared).result()
    assert torch.equal(shared.weight, trained.weight)


def test_special_tensors_arrive_equal(box):
    sparse, conjugate = torch.eye(3).to_sparse(), torch.tensor([1 + 2j]).conj()
    assert torch.equal(box.run(lambda t: t.to_dense(), sparse).result(), torch.eye(3))
    assert box.run(same, conjugate).result().item() == 1 - 2j
    assert box.run(same, torch.tensor([True, False])).result().tolist() == [True, False]
    assert box.run(same, torch.ones(2, requires_grad=True) * 2).result().requires_grad


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_cuda_tensor_arrives_as_an_equal_cuda_tensor(box):
    tensor = torch.rand(1000, 1000, device="cuda").bfloat16().T
    assert box.run(lambda t: t.is_cuda, tensor).result()
    assert torch.equal(box.run(same, tensor).result(), tensor)
    with pytest.raises(TypeError, match="not in host memory"):
        pk.shm.share(tensor)
