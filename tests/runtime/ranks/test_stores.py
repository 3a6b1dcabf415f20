"""Slots that are filled past the cache hold the same bytes. Timing decides in real use; here the choice is forced."""

import numpy as np
import pytest
from mpi4py import MPI

import ringcoll
from ringcoll.selection import rules

pytestmark = pytest.mark.mpi(min_size=2)
RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


@pytest.mark.parametrize("streaming", [range(SIZE), [0], []], ids=["all", "one", "none"])
def test_any_length_and_alignment(streaming, monkeypatch):
    monkeypatch.setattr(rules, "NON_TEMPORAL_GAIN", 0 if RANK in streaming else 1 << 20)
    random = np.random.default_rng(0)
    with ringcoll.Communicator(timeout=60) as comm:
        for block in [4095, 4096, 4097, 4160, 8191, 8256, 32769, *random.integers(8192, 400_000, 20)]:
            skip, counts = random.integers(64), [block] * SIZE
            inputs = random.integers(0, 256, (SIZE, skip + SIZE * block), np.uint8)[:, skip:]
            x, blocks = inputs[RANK], inputs.reshape(SIZE, SIZE, block)
            assert np.array_equal(comm.all_reduce(x, out=np.empty_like(x)), inputs.sum(axis=0, dtype=np.uint8))
            assert np.array_equal(comm.all_gather(x[:block]), inputs[:, :block].ravel())
            assert np.array_equal(comm.broadcast(x.copy()), inputs[0])
            assert np.array_equal(comm.all_to_all(x), blocks[:, RANK].ravel())
            assert np.array_equal(comm.all_to_all(x, send_counts=counts, recv_counts=counts), blocks[:, RANK].ravel())
        assert comm._engine.state.plan.stores.is_non_temporal == (RANK in streaming)
