"""The collectives that divide axis 0 among the ranks."""

import numpy as np
import pytest
from oracle import assert_equal, inputs, reduced

BLOCKED = pytest.mark.parametrize("algorithm", ["ring", "dual_ring", "hierarchical", "halving", "direct", "auto"])


def uneven(size, scale=1):
    return [(3 * rank + 2) % 5 * scale for rank in range(size)]


@BLOCKED
def test_reduce_scatter(comm, algorithm):
    for shape, dtype, op in [(0, "f4", "sum"), (3, "i1", "max"), ((37, 3), "f2", "avg"), (300_007, "f4", "sum")]:
        arrays = inputs(comm.size, shape, dtype, op)
        x, expected = arrays[comm.rank].copy(), np.array_split(reduced(arrays, op), comm.size)[comm.rank]
        assert_equal(comm.reduce_scatter(x, op, algorithm=algorithm), expected)
        assert_equal(x, arrays[comm.rank], "the input changed")
        for out in (np.empty_like(expected), np.array_split(x, comm.size)[comm.rank]):
            assert comm.reduce_scatter(x, op, out=out, algorithm=algorithm) is out
            assert_equal(out, expected)
    counts = uneven(comm.size, 7)
    arrays = inputs(comm.size, (sum(counts), 2))
    expected = np.split(reduced(arrays), np.cumsum(counts))[comm.rank]
    assert_equal(
        comm.reduce_scatter(np.asfortranarray(arrays[comm.rank]), counts=counts, algorithm=algorithm), expected
    )


@BLOCKED
def test_all_gather(comm, algorithm):
    for shape, dtype in [(0, "f4"), (1, "?"), ((5, 3), "c8"), (700_001 // comm.size, "f4")]:
        arrays = inputs(comm.size, shape, dtype)
        expected = np.concatenate(arrays)
        assert_equal(comm.all_gather(arrays[comm.rank], algorithm=algorithm), expected)
        for _ in range(2):
            out = np.zeros_like(expected)
            own = np.split(out, comm.size)[comm.rank]
            own[...] = arrays[comm.rank]
            assert comm.all_gather(own, out=out, algorithm=algorithm) is out
            assert_equal(out, expected)
    assert_equal(comm.all_gather(np.array(comm.rank), algorithm=algorithm), np.arange(comm.size))
    counts = uneven(comm.size, 9001)
    whole = inputs(1, (sum(counts), 2))[0]
    own = np.split(whole, np.cumsum(counts))[comm.rank]
    assert_equal(comm.all_gather(own, counts=counts, algorithm=algorithm), whole)


def test_bad_counts_and_shapes(comm):
    x = np.ones(2 * comm.size)
    for error, text, call in [
        (ValueError, "adds up", lambda: comm.reduce_scatter(x, counts=[1] * comm.size)),
        (ValueError, "entries", lambda: comm.reduce_scatter(x, counts=[2] * (comm.size + 1))),
        (TypeError, "integers", lambda: comm.reduce_scatter(x, counts=[2.0] * comm.size)),
        (ValueError, "no axis", lambda: comm.reduce_scatter(np.array(1.0))),
        (ValueError, "rows on this rank", lambda: comm.all_gather(x, counts=[1] * comm.size)),
        (ValueError, "shape", lambda: comm.all_gather(x, out=np.ones(1))),
        (ValueError, "overlaps", lambda: comm.all_gather(x[1::-1], out=x)),
        (ValueError, "has no all_gather; .* use one of ring", lambda: comm.all_gather(x, algorithm="ibing")),
    ]:
        with pytest.raises(error, match=text):
            call()
