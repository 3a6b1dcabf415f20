"""The collectives that divide axis 0 among the ranks."""

from contextlib import nullcontext

import numpy as np
import pytest
from api.ranks.matrix import every_algorithm
from oracle import assert_equal, inputs, reduced

import ringcoll


def uneven(size, scale=1):
    return [(3 * rank + 2) % 5 * scale for rank in range(size)]


@every_algorithm("reduce_scatter")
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


@every_algorithm("all_gather")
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


@every_algorithm("all_to_all")
def test_all_to_all(comm, algorithm):
    n, r = comm.size, comm.rank
    for shape, dtype in [((0,), "f4"), ((1,), "i1"), ((3, 5), "f2"), ((400_009 // n,), "f4")]:
        arrays = inputs(n, (n, *shape), dtype)
        x, expected = np.concatenate(arrays[r]), np.concatenate(arrays[:, r])
        assert_equal(comm.all_to_all(x, algorithm=algorithm), expected)
        assert comm.all_to_all(x, out=x, algorithm=algorithm) is x
        assert_equal(x, expected)
    counts = np.random.default_rng(n).integers(0, 3, (n, n)) * 5003
    blocks = [[np.arange(2 * counts[s, t]).reshape(-1, 2) + 1000 * s + t for t in range(n)] for s in range(n)]
    x, expected = np.concatenate(blocks[r]), np.concatenate([row[r] for row in blocks])
    assert_equal(comm.all_to_all(x, send_counts=counts[r], algorithm=algorithm), expected)
    out = np.empty_like(expected)
    comm.all_to_all(x, out=out, send_counts=counts[r], recv_counts=counts[:, r], algorithm=algorithm)
    assert_equal(out, expected)


def test_binary_exchange_needs_a_power_of_two(comm):
    refused = comm.size.bit_count() > 1
    with pytest.raises(ValueError, match="power-of-two") if refused else nullcontext():
        assert (comm.all_to_all(np.ones(comm.size), algorithm="binary_exchange") == 1).all()


def test_all_to_all_counts_that_do_not_meet(comm):
    expects = [2 if comm.rank == 0 else 1] * comm.size
    with pytest.raises(ringcoll.MismatchError, match="rank 0 sends 1 rows to rank 0, which expects 2"):
        comm.all_to_all(np.ones(comm.size), send_counts=[1] * comm.size, recv_counts=expects)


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


@pytest.mark.parametrize("shift", [0, 1, 63])
def test_copies_past_the_cache_reach_every_byte_and_no_other(transport, monkeypatch, shift):
    monkeypatch.setattr("ringcoll.runtime.team.members.cache_share_bytes", lambda *_: 0)
    with ringcoll.Communicator() as comm:
        n, r = comm.size, comm.rank
        arrays = inputs(n, (n, 70_001 + shift), np.uint8)
        for call, expected in [
            (lambda out: comm.all_reduce(arrays[r], out=out), reduced(arrays)),
            (lambda out: comm.all_reduce(out), reduced(arrays)),
            (lambda out: comm.all_gather(arrays[r, :1], out=out), arrays[:, 0]),
            (lambda out: comm.all_to_all(arrays[r], out=out), arrays[:, r]),
            (lambda out: comm.broadcast(out, n - 1), arrays[-1]),
        ]:
            whole = np.full(expected.size + 128 + shift, 0xAB, np.uint8)
            out = whole[64 + shift : -64].reshape(expected.shape)
            out[...] = arrays[r]
            assert_equal(call(out), expected)
            assert (whole[: 64 + shift] == 0xAB).all() and (whole[-64:] == 0xAB).all()
