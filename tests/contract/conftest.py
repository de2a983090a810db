"""Each test in this folder runs on every placement."""

import pytest
from subjects import Counter

import pulsing_kernel as pk


@pytest.fixture(params=["process", "kernel", "ray"])
def placement(request, node):
    if request.param == "ray":
        request.getfixturevalue("local_ray")
    return request.param


@pytest.fixture
def remote(placement):
    return lambda cls, **options: pk.remote(cls, placement=placement, **options)


@pytest.fixture
def counter(remote):
    return remote(Counter).spawn(10)
