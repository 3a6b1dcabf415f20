import numpy as np
import pytest
from api.ranks.matrix import every_algorithm
from oracle import HALVES, KINDS, assert_equal, inputs, scanned

both_kinds = pytest.mark.parametrize("exclusive", [False, True], ids=["inclusive", "exclusive"])


@both_kinds
@every_algorithm("scan")
def test_every_type_and_operation(comm, algorithm, exclusive):
    """On rank 0 of an exclusive scan, that is every identity."""
    for dtype, op in KINDS:
        arrays = inputs(comm.size, 67, dtype, op)
        result = comm.scan(arrays[comm.rank].copy(), op, exclusive=exclusive, algorithm=algorithm)
        assert_equal(result, scanned(arrays, comm.rank, op, exclusive), f"{op} of {dtype}")


@both_kinds
@every_algorithm("scan")
def test_the_bits_are_those_of_the_left_fold(comm, algorithm, exclusive):
    """Magnitudes differ so much that any other order, or a second rounding, gives other bits."""
    for dtype in (np.dtype("f4"), np.dtype("f8"), *HALVES):
        for shape in (0, (), (7, 3), 70_001):
            random, whole = np.random.default_rng(1), (comm.size, *np.atleast_1d(shape).astype(int))
            arrays = (random.normal(size=whole) * 10.0 ** random.integers(-3, 4, whole)).astype(dtype)
            x, expected = np.array(arrays[comm.rank]), scanned(arrays, comm.rank, "sum", exclusive)
            out = np.ones_like(x)
            assert comm.scan(x, out=out, exclusive=exclusive, algorithm=algorithm) is out
            assert_equal(x, np.array(arrays[comm.rank]), "the input changed")
            assert comm.scan(x, exclusive=exclusive, algorithm=algorithm) is x
            assert out.tobytes() == x.tobytes() == expected.tobytes(), f"{shape} of {dtype}"


@every_algorithm("scan")
def test_float16_rounds_once(comm, algorithm):
    """2049 is not a float16, so a sum that was rounded at each rank would stay at 2048."""
    x = np.full(100, 1 if comm.rank else 2048, np.float16)
    assert (comm.scan(x, algorithm=algorithm) == np.float16(2048 + comm.rank)).all()


@both_kinds
def test_a_strided_result_leaves_its_neighbours(comm, exclusive):
    arrays, whole = inputs(comm.size, 1001, "i4"), np.full((1001, 3), 7, ">i4")
    comm.scan(arrays[comm.rank], "min", out=whole[::-1, 1], exclusive=exclusive)
    assert np.array_equal(whole[::-1, 1], scanned(arrays, comm.rank, "min", exclusive))
    assert (whole[:, ::2] == 7).all()


def test_low_ranks_may_run_far_ahead(comm):
    handles = [comm.scan(np.array([step]), exclusive=bool(step % 2), async_op=True) for step in range(300)]
    assert [handle.wait()[0] for handle in handles] == [step * (comm.rank + 1 - step % 2) for step in range(300)]


def test_a_plan(comm):
    x, out = np.zeros(3), np.zeros(3)
    run = comm.plan("scan", x, out=out, exclusive=True)
    for x[:] in range(3):
        assert run() is out and (out == comm.rank * x).all()


def test_bad_arguments(comm):
    x = np.ones(4)
    for error, text, call in [
        (TypeError, "does not apply", lambda: comm.scan(x, "band")),
        (ValueError, "overlaps", lambda: comm.scan(x[:3], out=x[1:])),
        (ValueError, "shape", lambda: comm.scan(x, out=np.ones(3), exclusive=True)),
        (ValueError, "read-only", lambda: comm.scan(np.broadcast_to(x, 4))),
        (ValueError, "has no scan; .* use one of ring, direct", lambda: comm.scan(x, algorithm="tree")),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert (x == 1).all()
