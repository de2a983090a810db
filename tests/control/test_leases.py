"""Regions, names and descriptors, across real processes."""

import os

import numpy as np
import pytest
from helpers import eventually, refusal

import pulsing_kernel as pk

pytestmark = pytest.mark.usefixtures("fresh_node")
SHM = pk.service("shm@1")


@pk.remote
class Reader:
    def map(self, descriptor):
        self.array = pk.shm.map(descriptor)
        return float(self.array.sum())

    def run(self, function):
        return function(self)


def leases():
    """The number on each region of 123,456 floats, which only these tests make."""
    rows = SHM.list().result()["regions"]
    return [len(r["holders"]) + r["descriptors"] for r in rows if r["bytes"] // 8 == 123_456]


def test_a_descriptor_serves_its_holder_once_and_nobody_else():
    holder, other, array = Reader.spawn(), Reader.spawn(), pk.shm.share(np.ones(100_000))
    descriptor = pk.shm.offer(array, holder)
    assert len(descriptor) >= 32
    assert refusal(other.map(descriptor)) == "PERMISSION_DENIED"
    stolen = other.run(lambda _: SHM.release(descriptor=descriptor).result())
    assert refusal(stolen) == refusal(SHM.map_info(descriptor=descriptor)) == "PERMISSION_DENIED"
    assert refusal(holder.map(os.urandom(24).hex())) == "NOT_FOUND"
    assert holder.map(descriptor).result() == 100_000
    holder.run(lambda self: self.array.fill(2)).result()
    assert array[0] == 2
    assert refusal(holder.map(descriptor)) == "NOT_FOUND"


def test_a_descriptor_can_be_revoked_and_expires():
    holder = Reader.spawn()
    revoked = pk.shm.offer(np.ones(123_456), holder)
    assert [SHM.release(descriptor=revoked).result()["released"] for _ in "12"] == [True, False]
    expired = pk.shm.offer(np.ones(123_456), holder, ttl=0.01)
    eventually(lambda: not leases())
    assert refusal(holder.map(revoked)) == refusal(holder.map(expired)) == "NOT_FOUND"
    assert SHM.reclaim().result() == {"reclaimed": 0}


def test_leases_end_with_their_process():
    holder = Reader.spawn()
    pk.shm.offer(np.ones(123_456), holder)
    holder.map(pk.shm.offer(np.ones(123_456), holder)).result()
    eventually(lambda: leases() == [1, 1])
    holder.run(lambda _: os._exit(1)).exception()
    eventually(lambda: not leases())


def test_a_lease_is_bound_to_its_generation_and_ends_with_the_name():
    pk.shm.publish("w", np.full(100_000, 1.0))
    first, unused = (SHM.open(name="w").result() for _ in "12")
    assert pk.shm.publish("w", np.full(100_000, 2.0)) == first["generation"] + 1
    old = pk.shm.map(first["descriptor"])
    assert (old[0], pk.shm.open("w")[0]) == (1, 2)
    pk.shm.unpublish("w")
    assert refusal(SHM.map_info(descriptor=unused["descriptor"])) == "NOT_FOUND"
    assert refusal(SHM.open(name="w")) == refusal(SHM.unpublish(name="w")) == "NOT_FOUND"
    assert old.sum() == 100_000


def test_map_info_lets_any_program_map_the_region():
    pk.shm.publish("w", np.arange(100_000))
    info = SHM.map_info(descriptor=SHM.open(name="w").result()["descriptor"]).result()
    assert np.fromfile(info["regions"][0]["path"], int, 3).tolist() == [0, 1, 2]


def test_only_a_holder_can_publish_a_region():
    holder = Reader.spawn()
    holder.run(lambda self: setattr(self, "array", pk.shm.zeros(100_000))).result()
    rows = SHM.list().result()["regions"]
    (row,) = [row for row in rows if os.getpid() not in row["holders"]]
    assert refusal(SHM.publish(name="w", regions=[row["region"]])) == "NOT_FOUND"


def test_the_quota_refuses_clearly_and_loses_nothing(monkeypatch):
    pk.shutdown()
    monkeypatch.setenv("PULSING_SHM_QUOTA", "1MB")
    assert SHM.capabilities().result()["quota_bytes"] == 10**6
    for generation in (1, 2):
        assert pk.shm.publish("a", np.ones(100_000)) == generation
    with pytest.raises(pk.ServiceError, match=r"RESOURCE_EXHAUSTED.*PULSING_SHM_QUOTA"):
        pk.shm.publish("b", np.ones(100_000))
    assert pk.shm.open("a").sum() == 100_000
