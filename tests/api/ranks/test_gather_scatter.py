"""`gather` and `scatter`. Their counts are in test_counts.py."""

import numpy as np
import pytest
from api.ranks.matrix import every_algorithm
from oracle import assert_equal, inputs

CASES = [(0, "f4"), (1, "?"), ((5, 3), "c8"), ((2, 0), "i2"), (150_001, "f4")]


def roots(comm):
    return (0, comm.size - 1, comm.size // 2) * 2


@every_algorithm("gather")
def test_gather(comm, algorithm):
    for root, (shape, dtype) in zip(roots(comm), CASES):
        arrays = inputs(comm.size, shape, dtype)
        x, expected = arrays[comm.rank].copy(), np.concatenate(arrays)
        x.flags.writeable = False
        given, shared = np.zeros_like(expected), np.zeros_like(expected)
        own = np.split(shared, comm.size)[comm.rank]
        own[...] = x
        results = [
            comm.gather(x, root, algorithm=algorithm),
            comm.gather(x, root, out=given, algorithm=algorithm),
            comm.gather(own, root, out=shared, algorithm=algorithm),
            comm.gather(x, root, algorithm=algorithm, async_op=True).wait(),
        ]
        if comm.rank == root:
            assert results[1] is given and results[2] is shared
            for result in results:
                assert_equal(result, expected, f"{shape} of {dtype}")
        else:
            assert results == [None] * 4 and not given.any()
    assert algorithm in ("auto", comm.stats()["algorithm"])


@every_algorithm("scatter")
def test_scatter(comm, algorithm):
    """The rows do not divide evenly, so the first ranks get one more."""
    for root, (shape, dtype) in zip(roots(comm), CASES):
        whole = inputs(1, shape, dtype)[0]
        expected = np.array_split(whole, comm.size)[comm.rank]
        x = whole.copy() if comm.rank == root else None
        own = np.zeros_like(expected) if x is None else np.array_split(x, comm.size)[root]
        for out in (np.zeros_like(expected), own):
            assert comm.scatter(x, root, out=out, algorithm=algorithm) is out
            assert_equal(out, expected, f"{shape} of {dtype}")
        out = np.zeros_like(expected)
        assert comm.scatter(x, root, out=out, algorithm=algorithm, async_op=True).wait() is out
        assert_equal(out, expected)
        assert x is None or np.array_equal(x, whole)
    assert algorithm in ("auto", comm.stats()["algorithm"])


def test_only_the_root_reads_its_extra_arguments(comm):
    n, is_root = comm.size, comm.rank == 0
    gathered = comm.gather(np.array([comm.rank]), counts=[1] * n if is_root else [7], out=None if is_root else "unused")
    assert gathered.tolist() == list(range(n)) if is_root else gathered is None
    x, counts = (np.arange(n), [1] * n) if is_root else ("unused", [-1])
    assert comm.scatter(x, out=np.zeros(1, int), counts=counts)[0] == comm.rank


def test_senders_may_run_far_ahead(comm):
    out = np.zeros(1, int)
    gathered = [comm.gather(np.array([step + comm.rank])) for step in range(300)]
    assert comm.rank or np.array_equal(gathered, np.add.outer(range(300), range(comm.size)))
    scattered = [int(comm.scatter(step + np.arange(comm.size), out=out)[0]) for step in range(300)]
    assert scattered == list(range(comm.rank, comm.rank + 300))


def test_plans(comm):
    x, whole, out = np.zeros(2), np.zeros(2 * comm.size), np.zeros(2)
    gather, scatter = comm.plan("gather", x, out=whole), comm.plan("scatter", whole, out=out)
    for step in range(3):
        x[:] = step + comm.rank
        gather()
        whole += 1
        assert scatter().tolist() == [step + comm.rank + 1] * 2


def test_bad_arguments(comm):
    """Each rank names itself as the root, so all refuse before any waits."""
    n, r = comm.size, comm.rank
    x, out = np.ones(2 * n), np.zeros(2)
    for error, text, call in [
        (ValueError, "root must be", lambda: comm.gather(x, n)),
        (ValueError, "root must be", lambda: comm.scatter(x, -1, out=out)),
        (TypeError, "out", lambda: comm.scatter(x, r)),
        (TypeError, "x is a NoneType", lambda: comm.scatter(None, r, out=out)),
        (ValueError, "no axis", lambda: comm.scatter(np.array(1.0), r, out=out)),
        (ValueError, "adds up", lambda: comm.scatter(x, r, out=out, counts=[3] * n)),
        (ValueError, "shape", lambda: comm.scatter(x, r, out=np.zeros(3))),
        (TypeError, "type float32", lambda: comm.scatter(x, r, out=np.zeros(2, "f4"))),
        (ValueError, "read-only", lambda: comm.scatter(x, r, out=np.broadcast_to(out, 2))),
        (TypeError, "integers", lambda: comm.scatter(x, r, out=out, counts="auto")),
        (ValueError, "rows on this rank", lambda: comm.gather(out, r, counts=[1] * n)),
        (ValueError, "shape", lambda: comm.gather(x[:1], r, out=x)),
        (ValueError, "overlaps", lambda: comm.gather(x[1::-1], r, out=x)),
        (ValueError, "has no gather; .* use one of ring", lambda: comm.gather(x, r, algorithm="ibing")),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert (x == 1).all() and not out.any()
    assert comm.all_reduce(np.ones(1))[0] == n
