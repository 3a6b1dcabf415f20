"""Each call runs on MPI and on the drop-in, with neighbouring ranks passing different forms of the same data."""

import array
import ctypes
import os

import numpy as np
import pytest
from mpi4py import MPI

import ringcoll

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
COUNTS = [(2 * rank) % 3 + 3 * (rank == 0) for rank in range(SIZE)]
SPACED = MPI.INT64_T.Create_resized(0, 16).Commit()
PAIR = MPI.INT64_T.Create_contiguous(2).Commit()


@pytest.fixture(scope="module", params=["auto", "mpi"])
def fast(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RINGCOLL_TRANSPORT", request.param)
        patch.setenv("RINGCOLL_TIMEOUT", "60")
        comm = ringcoll.accelerate(WORLD.Dup())
    yield comm
    comm.Free()


def numbers(count):
    return np.arange(count, dtype=np.int64) * (RANK + 2) + RANK


class OnlyDLPack:
    def __init__(self, data):
        self.__dlpack__, self.__dlpack_device__ = data.__dlpack__, data.__dlpack_device__


# Each takes 2n numbers, and describes n of them as `blocks` blocks.
FORMS = [
    lambda a, n, blocks: a[:n],
    lambda a, n, blocks: [a[:n], MPI.LONG],
    lambda a, n, blocks: (a[:n], MPI.INT64_T),
    lambda a, n, blocks: [a, n // blocks, MPI.LONG_LONG],
    lambda a, n, blocks: a[:n].reshape(2, -1).T,
    lambda a, n, blocks: [a, (n // blocks, 3), "q"],
    lambda a, n, blocks: a[:n].reshape(-1, 2),
    lambda a, n, blocks: [a, n // blocks, 1, MPI.LONG],
    lambda a, n, blocks: [a, (None, n)],
    lambda a, n, blocks: [a, n // blocks],
    lambda a, n, blocks: [a[:n], n // blocks, MPI.LONG],
    lambda a, n, blocks: [a[:n].view(np.uint8), "l"],
    lambda a, n, blocks: (ctypes.c_int64 * n).from_buffer(a),
    lambda a, n, blocks: OnlyDLPack(a[:n]),
]
DERIVED = [
    lambda a, n, blocks: [a, SPACED],
    lambda a, n, blocks: [a, n // blocks // 2, PAIR],
    lambda a, n, blocks: [a, (n // blocks // 2, 1), PAIR],
]


def compare(fast, method, make, path="accelerated", **keywords):
    """`make` gives the buffers to compare, and the arguments."""
    before = fast.stats()[path].get(method, 0)
    results = []
    for comm in (fast, fast, WORLD):  # the second time may be a repeat from a memo
        buffers, arguments = make()
        getattr(comm, method)(*arguments, **keywords)
        results.append([bytes(buffer) for buffer in buffers])
    assert results[0] == results[1] == results[2]
    assert fast.stats()[path][method] == before + 2


@pytest.mark.parametrize(
    ("method", "sent", "received", "keywords"),
    [
        ("Allreduce", (6, 1), (6, 1), {"op": MPI.MAX}),
        ("Reduce", (6, 1), (6, 1), {"root": SIZE - 1}),
        ("Reduce_scatter_block", (4 * SIZE, SIZE), (4, 1), {}),
        ("Allgather", (4, 1), (4 * SIZE, SIZE), {}),
        ("Alltoall", (4 * SIZE, SIZE), (4 * SIZE, SIZE), {}),
    ],
)
def test_forms(fast, method, sent, received, keywords):
    forms = FORMS + DERIVED if method in ("Allgather", "Alltoall") else FORMS
    for turn in range(len(forms)):
        form = forms[(turn + RANK) % len(forms)]

        def apart(form=form):
            x, out = numbers(2 * sent[0]), np.full(2 * received[0], -1)
            return (x, out), (form(x, *sent), form(out, *received))

        def together(form=form):
            shape = max(sent, received)
            x = numbers(2 * shape[0])
            if method == "Reduce" and keywords["root"] != RANK:
                return (x,), (form(x, *shape), None)
            return () if method == "Reduce_scatter_block" else (x,), (MPI.IN_PLACE, form(x, *shape))

        compare(fast, method, apart, **keywords)
        compare(fast, method, together, **keywords)


def test_broadcast(fast):
    forms = FORMS + DERIVED
    for turn in range(len(forms)):
        form = forms[(turn + RANK) % len(forms)]
        compare(fast, "Bcast", lambda form=form: ((x := numbers(12),), (form(x, 6, 1),)), root=turn % SIZE)
    text = b"read-only" if RANK == 0 else bytearray(9)
    fast.Bcast(buf=text)
    assert text == b"read-only"
    x = numbers(4)
    absolute = MPI.LONG.Create_hindexed([4], [MPI.Get_address(x)]).Commit()
    fast.Bcast([MPI.BOTTOM, 1, absolute] if RANK else x)
    assert x.tolist() == [0, 2, 4, 6]
    compare(fast, "Bcast", lambda: ((), ([None, 0, MPI.INT] if RANK else np.empty(0, np.intc),)))


def test_shapes_and_other_buffers(fast):
    compare(fast, "Allreduce", lambda: ((out := np.zeros((2, 3), int),), (numbers(6), out)))
    compare(fast, "Allreduce", lambda: ((out := np.zeros(1),), (np.array(RANK + 0.5), out)))
    compare(fast, "Allreduce", lambda: ((out := bytearray(3),), (bytes([RANK, 1, 2]), out, MPI.BOR)))
    compare(fast, "Allreduce", lambda: ((x := array.array("d", [RANK, 2]),), (MPI.IN_PLACE, x)))
    compare(fast, "Allreduce", lambda: ((x := numbers(3),), ([MPI.IN_PLACE, MPI.LONG] if RANK else None, x)))
    compare(fast, "Allreduce", lambda: ((), (np.empty(0), np.empty(0))))
    compare(fast, "Reduce", lambda: ((out := bytearray(2),), (bytes([RANK, 1]), out)))
    compare(fast, "Reduce_scatter_block", lambda: ((out := np.zeros(2, int),), (numbers(2 * SIZE), out)))
    compare(fast, "Reduce_scatter_block", lambda: (((x := numbers(2 * SIZE))[:2],), (MPI.IN_PLACE, x)))
    out = np.zeros(2)
    fast.Allreduce(recvbuf=out, op=MPI.Op(MPI.SUM), sendbuf=np.ones(2))
    assert out.tolist() == [SIZE, SIZE]


@pytest.mark.parametrize(
    ("codes", "operations"),
    [("bHiLq", "SUM PROD MIN MAX BAND BOR BXOR LAND LOR"), ("fd", "SUM PROD MIN MAX"), ("FD", "SUM"), ("?", "LOR")],
)
def test_types(fast, codes, operations):
    for code in codes:
        for name in operations.split():
            x = (numbers(5) % 3).astype(code)
            compare(fast, "Allreduce", lambda x=x: ((out := x.copy(),), (x, out)), op=getattr(MPI, name))


def test_a_repeated_call_minds_what_changed(fast):
    for order, datatype in [("C", MPI.LONG), ("C", MPI.LONG), ("F", MPI.LONG), ("C", MPI.BYTE)]:
        x = np.asarray(50 * numbers(6).reshape(2, 3), order=order)
        compare(
            fast, "Allreduce", lambda x=x, t=datatype: ((out := np.zeros((2, 3), int),), ([x, t], [out, t], MPI.BXOR))
        )


def vector(turn, counts):
    """A buffer, and one of the forms that give it these counts."""
    a = numbers(4 * sum(counts) + 8 * SIZE + 24)
    starts = [sum(counts[:rank]) for rank in range(SIZE)]
    backwards = [sum(counts[rank + 1 :]) + SIZE - rank for rank in range(SIZE)]
    forms = [
        [a, counts],
        [a, (counts, backwards), MPI.LONG],
        [a, np.array(counts), np.array(starts) + 2, "q"],
        [a, counts, backwards, SPACED],
        [a, (counts, None)],
        [a, counts, 7, MPI.INT64_T],
    ]
    return a, forms[(turn + RANK) % len(forms)]


@pytest.mark.parametrize("turn", range(6))
def test_uneven(fast, turn):
    def gather(own):
        out, form = vector(turn, COUNTS)
        return (out,), (own, form)

    def exchange():
        _, sent = vector(turn + 1, [(RANK + 2 * peer) % 4 for peer in range(SIZE)])
        out, received = vector(turn, [(peer + 2 * RANK) % 4 for peer in range(SIZE)])
        return (out,), (sent, received)

    def swap():
        out, form = vector(turn, [(RANK + peer) % 3 for peer in range(SIZE)])
        return (out,), (MPI.IN_PLACE, form)

    compare(fast, "Allgatherv", lambda: gather(-numbers(COUNTS[RANK])))
    compare(fast, "Allgatherv", lambda: gather(MPI.IN_PLACE))
    compare(fast, "Alltoallv", exchange)
    compare(fast, "Alltoallv", swap)


def test_uneven_counts_that_are_left_out(fast):
    own, total = COUNTS[RANK], sum(COUNTS)
    compare(fast, "Allgatherv", lambda: ((out := numbers(SIZE + 1),), (numbers(1 + (RANK == 0)), out)))
    for counts in (COUNTS, None):
        compare(fast, "Reduce_scatter", lambda: ((out := numbers(own),), (numbers(total), out)), recvcounts=counts)
    compare(fast, "Reduce_scatter", lambda: (((x := numbers(total))[:own],), (MPI.IN_PLACE, x, COUNTS)))


def test_falling_through(fast):
    def add(source, target, _):
        np.frombuffer(target, np.int64)[:] += np.frombuffer(source, np.int64)

    own = MPI.Op.Create(add, commute=True)
    for datatype, op in ((MPI.LONG, own), (PAIR, own), (MPI.LONG_DOUBLE, MPI.MAX)):
        compare(fast, "Allreduce", lambda t=datatype: ((x := np.zeros(4, int),), (None, [x, t])), "fell_through", op=op)
    compare(fast, "Reduce", lambda: ((out := numbers(2),), (numbers(2), out, own)), "fell_through")
    own.Free()
    request = fast.Barrier_init()
    request.Start()
    request.Wait()
    request.Free()
    assert fast.stats()["fell_through"]["Barrier_init"] == 1
    assert "persistent" in fast.summary()


def test_messages_progress_during_a_barrier(fast):
    x = np.full(1 << 18, RANK)
    request = fast.Isend(x, 1) if RANK == 0 else MPI.REQUEST_NULL
    if RANK == 1:
        fast.Recv(x, 0)
        assert not x.any()
    fast.barrier() if RANK else fast.Barrier()
    request.Wait()


def test_derived_communicators(fast):
    assert isinstance(fast, MPI.Intracomm) and ringcoll.accelerate(fast) is fast
    descriptors = len(os.listdir("/proc/self/fd"))
    late, request = fast.Idup()
    request.Wait()
    first = fast.group.Incl([0])
    children = [fast.Dup(), fast.Clone(), late, fast.Split(RANK % 2, -RANK), fast.Split_type(MPI.COMM_TYPE_SHARED)]
    for child in filter(None, [*children, fast.Create(first)]):
        before, x = fast.stats()["accelerated"].get("Allreduce", 0), np.ones(1)
        child.Allreduce(MPI.IN_PLACE, x)
        assert x[0] == child.size and fast.stats()["accelerated"]["Allreduce"] == before + 1
        child.free()
        assert child == MPI.COMM_NULL
    assert fast.Split(MPI.UNDEFINED) == MPI.COMM_NULL
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_wrong_arguments(fast):
    x = numbers(4)
    for sendbuf, recvbuf in [(x, numbers(3)), (x, np.zeros(4)), (x[::2], x[:2]), ([x, 5], [numbers(4), 5]), (x, [x])]:
        with pytest.raises((ValueError, TypeError, BufferError)):
            fast.Allreduce(sendbuf, recvbuf)
    with pytest.raises(TypeError, match="intra-communicator"):
        ringcoll.accelerate(MPI.COMM_NULL)
    fast.Barrier()
