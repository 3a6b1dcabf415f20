import numpy as np
import pytest
from mpi4py import MPI
from oracle import FLOATS, assert_equal, reduced

import ringcoll

WORLD = MPI.COMM_WORLD


def noise(count, dtype):
    """Of many magnitudes, so that another order of folding gives other bits."""
    random, shape = np.random.default_rng(count), (WORLD.size, count)
    return (random.standard_normal(shape) * 2.0 ** random.integers(-6, 6, shape)).astype(dtype)


@pytest.mark.parametrize("topology", [None, "hbd"])
def test_every_reduction_is_the_left_fold_whatever_its_size(transport, topology):
    spec = topology and "hbd:" + "+".join(str(part) for part in (WORLD.size // 2, -(-WORLD.size // 2)) if part)
    with ringcoll.Communicator(topology=spec, reproducible=True, timeout=100) as comm:
        for dtype, count in [(dtype, 7) for dtype in FLOATS] + [(np.float32, 5003), (np.float32, 300_007)]:
            arrays, root = noise(count, dtype), comm.size // 2
            own, expected = arrays[comm.rank], reduced(arrays)
            assert_equal(comm.all_reduce(own.copy()), expected)
            assert_equal(comm.all_reduce(own[-3:].copy()), expected[-3:])
            assert_equal(comm.reduce_scatter(own), np.array_split(expected, comm.size)[comm.rank])
            counts = [count - comm.size + 1] + [1] * (comm.size - 1)
            if counts[0] >= 0:
                assert_equal(comm.reduce_scatter(own, counts=counts), np.split(expected, np.cumsum(counts))[comm.rank])
            result = comm.reduce(own.copy(), root=root)
            assert result is None if comm.rank != root else np.array_equal(result, expected)
            shared = comm.empty(count, dtype)
            shared[:] = own
            assert_equal(comm.all_reduce(shared), expected)


def test_the_variable_reaches_split_communicators_and_the_drop_in(monkeypatch):
    monkeypatch.setenv("RINGCOLL_REPRODUCIBLE", "1")
    arrays = noise(100_003, np.float32)
    with ringcoll.Communicator(timeout=100) as comm, comm.split(0, -comm.rank) as backwards:
        assert_equal(backwards.all_reduce(arrays[comm.rank].copy()), reduced(arrays[::-1]))
    fast, result = ringcoll.accelerate(WORLD.Dup()), np.empty_like(arrays[0])
    fast.Allreduce(arrays[WORLD.rank], result)
    assert_equal(result, reduced(arrays))
    fast.Free()


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize(("variable", "argument"), [("1", False), ("0", True)])
def test_the_argument_wins_over_the_variable(monkeypatch, variable, argument):
    """Ranks must agree on the setting, so they would raise if the first followed its variable."""
    if WORLD.rank == 0:
        monkeypatch.setenv("RINGCOLL_REPRODUCIBLE", variable)
    ringcoll.Communicator(reproducible=argument, timeout=100).close()


@pytest.mark.mpi(min_size=3)
def test_an_algorithm_that_folds_otherwise_is_refused_before_any_change():
    with ringcoll.Communicator(reproducible=True, timeout=100) as comm:
        x = np.ones(100)
        with pytest.raises(ValueError, match=r"ring.*left-to-right fold in rank order"):
            comm.all_reduce(x, algorithm="ring")
        assert (x == 1).all() and (comm.all_reduce(x, algorithm="one_shot") == comm.size).all()


@pytest.mark.mpi(min_size=2)
def test_ranks_that_disagree_on_it():
    with pytest.raises(ringcoll.MismatchError, match="reproducible"):
        ringcoll.Communicator(reproducible=WORLD.rank == 0, timeout=100)
