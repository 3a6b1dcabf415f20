import numpy as np
import pytest
from api.ranks.matrix import every_algorithm
from oracle import assert_equal, inputs, reduced

CASES = [(0, "f4", "sum"), ((), "i8", "bxor"), ((7, 3), "f2", "avg"), (400_009, "f4", "max")]


@every_algorithm("broadcast")
def test_broadcast(comm, algorithm):
    for root, (shape, dtype, _) in zip((0, comm.size - 1) * 2, CASES):
        arrays = inputs(comm.size, shape, dtype)
        for order in "CCF":
            x = np.array(arrays[comm.rank], order=order)
            x.flags.writeable = comm.rank != root or order == "C"
            assert comm.broadcast(x, root, algorithm=algorithm) is x
            assert_equal(x, np.array(arrays[root]))


@every_algorithm("reduce")
def test_reduce(comm, algorithm):
    for root, (shape, dtype, op) in zip((comm.size - 1, 0) * 2, CASES):
        arrays = inputs(comm.size, shape, dtype, op)
        for in_place in (True, False) * 2:
            x = np.array(arrays[comm.rank])
            out = x if in_place else np.zeros_like(x)
            result = comm.reduce(x, op, root, out=None if in_place else out, algorithm=algorithm)
            assert result is (out if comm.rank == root else None)
            assert_equal(
                x if result is None else out, np.array(arrays[comm.rank]) if result is None else reduced(arrays, op)
            )


def test_senders_may_run_far_ahead(comm):
    for step in range(200):
        total = comm.reduce(np.array([step]))
        assert comm.rank or total[0] == step * comm.size
    assert [int(comm.broadcast(np.array(step + comm.rank))) for step in range(200)] == list(range(200))


def test_a_root_that_changes_in_place(comm):
    root = np.array(0)
    for root[...] in range(comm.size):
        assert comm.broadcast(np.array([comm.rank]), root)[0] == root


def test_bad_roots(comm):
    for error, root in ((ValueError, comm.size), (ValueError, -1), (TypeError, 0.0)):
        with pytest.raises(error, match="root"):
            comm.broadcast(np.ones(1), root)
        with pytest.raises(error, match="root"):
            comm.reduce(np.ones(1), root=root)
