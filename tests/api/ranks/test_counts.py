"""Counts that are zero, very uneven, found by the ranks, new at every call, or wrong."""

import numpy as np
import pytest
from api.ranks.matrix import every_algorithm
from mpi4py import MPI
from oracle import assert_equal, inputs, reduced

import ringcoll

LARGE = 250_001  # rows, which take several slices


def patterns(size):
    yield [0] * size
    yield [rank % 2 for rank in range(size)]
    yield [LARGE * (rank == size - 1) for rank in range(size)]
    yield [LARGE if rank == 0 else rank for rank in range(size)]
    yield [(3 * rank + 2) % 5 * 1009 for rank in range(size)]


def numbered(counts):
    """A whole with these blocks, and the blocks. No two of its elements are alike."""
    whole = np.arange(3 * sum(counts), dtype=np.int32).reshape(-1, 3)
    return whole, np.split(whole, np.cumsum(counts))[:-1]


def exchanged(sent, rank):
    """What a rank passes and must get, when rank s sends `sent[s, t]` rows to rank t."""
    _, blocks = numbered(sent.ravel())
    return np.concatenate(blocks[rank * len(sent) :][: len(sent)]), np.concatenate(blocks[rank :: len(sent)])


@every_algorithm("all_gather")
def test_all_gather(comm, algorithm):
    for counts in patterns(comm.size):
        whole, blocks = numbered(counts)
        for given, out in ((counts, None), ("auto", None), ("auto", np.zeros_like(whole))):
            result = comm.all_gather(blocks[comm.rank], counts=given, out=out, algorithm=algorithm)
            assert_equal(result, whole, f"{counts} as {given}")
            assert out is None or result is out


@every_algorithm("gather")
def test_gather(comm, algorithm):
    for turn, counts in enumerate(patterns(comm.size)):
        (whole, blocks), root = numbered(counts), turn % comm.size
        for given, out in ((counts, None), ("auto", None), ("auto", np.zeros_like(whole))):
            given = given if comm.rank == root or out is not None else None
            result = comm.gather(blocks[comm.rank], root, counts=given, out=out, algorithm=algorithm)
            if comm.rank == root:
                assert_equal(result, whole, f"{counts} as {given}")
            else:
                assert result is None


@every_algorithm("scatter")
def test_scatter(comm, algorithm):
    for turn, counts in enumerate(patterns(comm.size)):
        (whole, blocks), root = numbered(counts), turn % comm.size
        x, given = (whole, counts) if comm.rank == root else (None, None)
        out = np.zeros_like(blocks[comm.rank])
        assert_equal(comm.scatter(x, root, out=out, counts=given, algorithm=algorithm), blocks[comm.rank], counts)


@every_algorithm("reduce_scatter")
def test_reduce_scatter(comm, algorithm):
    for counts in patterns(comm.size):
        arrays = inputs(comm.size, sum(counts), "i8")
        expected = np.split(reduced(arrays), np.cumsum(counts))[comm.rank]
        assert_equal(comm.reduce_scatter(arrays[comm.rank], counts=counts, algorithm=algorithm), expected, counts)


@every_algorithm("all_to_all")
def test_all_to_all(comm, algorithm):
    """One rank sends by the pattern and the others a little, and then one receives by it."""
    n, r = comm.size, comm.rank
    for counts in patterns(n):
        one_sender = np.array([counts, *[np.minimum(counts, 2)] * (n - 1)])
        for sent in (one_sender, one_sender.T):
            x, expected = exchanged(sent, r)
            for known, out in ((None, None), (None, np.zeros_like(expected)), (sent[:, r], None)):
                result = comm.all_to_all(x, out=out, send_counts=sent[r], recv_counts=known, algorithm=algorithm)
                assert_equal(result, expected, sent)


def test_new_counts_at_every_call_with_many_in_flight(comm):
    n, r, random, pending = comm.size, comm.rank, np.random.default_rng(0), []
    for step in range(150):
        sent, root = (5000 ** random.random((n, n))).astype(int) - 1, step % n
        (x, arriving), (whole, blocks) = exchanged(sent, r), numbered(sent[0])
        out = np.zeros_like(blocks[r])
        pending += [
            (comm.all_to_all(x, send_counts=sent[r], async_op=True), arriving),
            (comm.all_gather(blocks[r], counts="auto", async_op=True), whole),
            (comm.scatter(whole, root, out=out, counts=sent[0], async_op=True), blocks[r]),
            (comm.gather(blocks[r], root, counts="auto", async_op=True), whole if r == root else None),
        ]
        sent[:] = 0  # a call has read its counts by the time it returns
        while step % 5 == 4 and pending:
            handle, expected = pending.pop()
            assert handle.wait() is None if expected is None else np.array_equal(handle.wait(), expected), step


def test_counts_of_any_integer_sequence(comm):
    counts = np.arange(comm.size)
    whole, blocks = numbered(counts)
    forms = [range(comm.size), tuple(counts), counts.astype("u1"), counts.astype(">i4"), np.repeat(counts, 2)[::2]]
    for given in forms:
        assert_equal(comm.all_gather(blocks[comm.rank], counts=given), whole, repr(given))


def test_rows_that_hold_nothing_are_still_counted(comm):
    n, r = comm.size, comm.rank
    assert comm.all_gather(np.empty((r, 0)), counts="auto").shape == (sum(range(n)), 0)
    assert comm.all_to_all(np.empty((sum(range(n)), 0)), send_counts=range(n)).shape == (n * r, 0)


def test_counts_that_cannot_be(comm):
    n, r, x = comm.size, comm.rank, np.ones(comm.size)
    for error, counts in [
        (ValueError, [1 << 62] * n),
        (ValueError, [1 << 200] * n),
        (ValueError, [-1] + [2] * (n - 1)),
        (ValueError, np.full(n, 1 << 63, np.uint64)),
        (ValueError, []),
        (TypeError, np.ones(n)),
        (TypeError, "most"),
        (TypeError, 1),
    ]:
        for call in (
            lambda counts: comm.all_to_all(x, send_counts=counts),
            lambda counts: comm.all_to_all(x, send_counts=[1] * n, recv_counts=counts),
            lambda counts: comm.reduce_scatter(x, counts=counts),
            lambda counts: comm.all_gather(x[:1], counts=counts),
            lambda counts: comm.gather(x[:1], r, counts=counts),
            lambda counts: comm.scatter(x, r, out=np.ones(1), counts=counts),
        ):
            with pytest.raises(error, match="counts"):
                call(counts)
    assert comm.all_reduce(x)[0] == n


N, RANK = MPI.COMM_WORLD.size, MPI.COMM_WORLD.rank
EVEN = [1] * N
ONE_IS_UNEVEN = [2, 0, *EVEN[2:]] if RANK == 1 else EVEN


def rows(usual, last):
    return np.ones(last if RANK == N - 1 else usual)


# The rank whose result would be wrong, which must therefore raise in that very call, and the call.
DISAGREEMENTS = {
    "gather": (0, "gather", rows(3, 4), {}),
    "gather of much": (0, "gather", rows(3, LARGE), {}),
    "gather of nothing": (0, "gather", rows(1, 0), {}),
    "gather's type": (0, "gather", np.ones(2, "i8" if RANK else "f8"), {}),
    "gather's rows": (0, "gather", rows((2, 3), (3, 2)), {"counts": "auto"}),
    "gather's out": (0, "gather", np.ones(2), {"counts": "auto", "out": np.ones(3)}),
    "scatter": (N - 1, "scatter", np.ones(3 * N), {"out": rows(3, 4)}),
    "scatter of much": (N - 1, "scatter", np.ones(LARGE * N), {"out": rows(LARGE, 1)}),
    "all_gather": (RANK, "all_gather", rows(3, 4), {}),
    "all_gather's out": (RANK, "all_gather", np.ones(1), {"counts": "auto", "out": rows(N, 1)}),
    "reduce_scatter": (RANK, "reduce_scatter", np.ones(N), {"counts": ONE_IS_UNEVEN}),
    "all_to_all": (RANK, "all_to_all", np.ones(N), {"send_counts": ONE_IS_UNEVEN, "recv_counts": EVEN}),
    "scan": (N - 1, "scan", rows(3, 4), {}),
    "scan's kind": (N - 1, "scan", np.ones(3), {"exclusive": RANK == 0}),
}


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize(
    ("case", "algorithm"),
    [*((case, "auto") for case in DISAGREEMENTS), *((case, "ring") for case in DISAGREEMENTS if case.isidentifier())],
)
def test_ranks_that_disagree(transport, case, algorithm):
    """In a gather, a scatter or a scan, the other ranks may hear of it at their next call."""
    (victim, method, x, keywords), returned = DISAGREEMENTS[case], False
    with pytest.raises(ringcoll.MismatchError, match="disagree"), ringcoll.Communicator(timeout=30) as comm:
        getattr(comm, method)(x, algorithm=algorithm, **keywords)
        returned = True
        comm.barrier()
    assert not (returned and victim == RANK)


@pytest.mark.mpi(min_size=2)
def test_a_block_of_the_wrong_length_writes_nothing(transport):
    out = np.zeros(3)
    with pytest.raises(ringcoll.MismatchError), ringcoll.Communicator(timeout=30) as comm:
        comm.scatter(np.ones(2 * comm.size), out=out[1:2] if comm.rank else np.zeros(2))
        comm.barrier()
    assert not out.any()
