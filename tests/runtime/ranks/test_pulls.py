"""Blocks that are large enough for their reader to copy them straight from the sender's process."""

import mmap

import numpy as np
import pytest
from mpi4py import MPI

import ringcoll
from ringcoll.kernels.layouts.memory import StorePolicy
from ringcoll.runtime import planner
from ringcoll.runtime.team import members

pytestmark = pytest.mark.mpi(min_size=2)
RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
ROWS = 140_001  # of 8 bytes, for each rank


def block(source, target, rows=ROWS):
    return np.arange(rows) * 100 + source * 10 + target


def spaced(array):
    wide = np.zeros((len(array), 2), array.dtype)
    wide[:, 0] = array
    return wide[:, 0]


@pytest.fixture(params=["allowed", "denied on one rank"])
def comm(request, monkeypatch):
    monkeypatch.setenv("RINGCOLL_SHARE_ARRAYS", "0")
    monkeypatch.setattr(
        planner, "StorePolicy", lambda gain: StorePolicy(gain, until_trial=1 << 60)
    )  # a trial would stage
    if request.param != "allowed" and RANK == SIZE - 1:
        monkeypatch.setattr(members, "can_pull", lambda pid, mark: False)
    with ringcoll.Communicator(timeout=60) as communicator:
        if request.param == "allowed" and not communicator._engine.team.can_pull:
            pytest.skip("this host denies process_vm_readv")
        communicator.pulls = request.param == "allowed"
        yield communicator


@pytest.mark.parametrize("source", [np.array, spaced])
@pytest.mark.parametrize("target", [np.array, spaced])
def test_any_layout_on_either_side(comm, source, target):
    x = source(np.concatenate([block(RANK, peer) for peer in range(SIZE)]))
    expected = np.concatenate([block(peer, RANK) for peer in range(SIZE)])
    for counts in ({}, {"send_counts": [ROWS] * SIZE, "recv_counts": [ROWS] * SIZE}):
        assert np.array_equal(comm.all_to_all(x, out=target(np.zeros_like(expected)), **counts), expected)
        assert comm._engine.state.has_borrowed == (comm.pulls and source is np.array)
    assert np.array_equal(comm.scatter(x, out=target(np.zeros(ROWS, int))), block(0, RANK))
    assert np.array_equal(comm.all_to_all(x, out=x), expected)


def test_a_sender_may_overwrite_its_array_as_soon_as_it_returns(comm):
    x, out = np.empty(SIZE * ROWS), np.empty(SIZE * ROWS)
    for turn in range(10):
        x[:] = turn
        comm.all_to_all(x, out=out)
        x[:] = -turn
        assert (out == turn).all()
        comm.scatter(x, out=out[:ROWS])
        x[:] = np.nan
        assert (out[:ROWS] == -turn).all()


def test_a_pull_that_fails_is_an_error_and_no_result(comm):
    if comm.pulls:
        comm._engine.state.copier.pids[(RANK + 1) % SIZE] = 2**31 - 1  # no process
        with pytest.raises(ringcoll.PeerFailure, match="cannot read a peer's array"):
            comm.all_to_all(np.ones(SIZE * ROWS))


@pytest.mark.parametrize("distance", [0, 1, 16, 31, 32])
def test_arrays_at_nearly_the_same_place_in_their_pages(comm, distance):
    size = SIZE * (600 << 10)
    memory = np.frombuffer(mmap.mmap(-1, 2 * size + 4096), np.uint8)
    x, out = memory[:size], memory[size + distance :][:size]
    inputs = [np.random.default_rng(rank).integers(0, 256, size, np.uint8) for rank in range(SIZE)]
    x[:], counts = inputs[RANK], [size // SIZE] * SIZE
    for form in ({}, {"send_counts": counts, "recv_counts": counts}):
        out[:] = 0
        comm.all_to_all(x, out=out, **form)
        assert np.array_equal(out, np.concatenate([np.split(each, SIZE)[RANK] for each in inputs]))
        assert not memory[size : size + distance].any() and not memory[2 * size + distance :].any()
