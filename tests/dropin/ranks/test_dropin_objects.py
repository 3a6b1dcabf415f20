"""Collectives on Python objects give what mpi4py's own give."""

import marshal
import pickle
import signal
import time
from fractions import Fraction

import numpy as np
import pytest
from mpi4py import MPI
from mpi4py.util import pkl5

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size


def read_only(array):
    array.flags.writeable = False
    return array


VALUES = [
    None, True, RANK, 1 << 70, -0.0, 1j, "", "é" * RANK, b"", bytearray(RANK), (RANK, [{}]), Fraction(RANK, 7),
    np.float32(RANK), np.array(RANK), np.arange(6.0).reshape(2, 3) + RANK, np.arange(6).reshape(2, 3).T,
    np.arange(9)[::2], np.empty((0, 3)), np.arange(3, dtype=">i4"), np.zeros(2, "i,d"), np.array(["a", "bc"]),
    np.array([None, RANK]), read_only(np.ones(2)), np.ma.array([1, 2], mask=[0, 1]), np.array([True]), MPI.SUM,
    bytes(300_000 * RANK), np.arange(200_000) + RANK,
]  # fmt: skip


def portrait(value):
    """All that a program could ask of a result."""
    if isinstance(value, list | tuple):
        return type(value), [portrait(item) for item in value]
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, value.flags.f_contiguous, value.flags.writeable, value.tolist()
    return type(value), repr(value)


def agree(comm, method, *arguments, **keywords):
    result = getattr(comm, method)(*arguments, **keywords)
    assert portrait(result) == portrait(getattr(WORLD, method)(*arguments, **keywords))
    return result


def calls(comm, path="accelerated"):
    return sum(comm.stats()[path].values())


@pytest.mark.parametrize("turn", range(len(VALUES)))
def test_moves(near, turn):
    value, each, root = VALUES[turn], [VALUES[turn - peer] for peer in range(SIZE)], turn % SIZE
    before = calls(near)
    agree(near, "bcast", value, root)
    agree(near, "gather", sendobj=value, root=root)
    agree(near, "scatter", each if root == RANK else None, root)
    agree(near, "allgather", each[RANK])
    agree(near, "alltoall", tuple(each))
    assert calls(near) == before + 5


def test_a_rank_gets_a_copy_of_its_own_object(near):
    x = np.ones(3)
    for result in (near.bcast(x), near.allgather(x)[RANK], near.scan(x), near.allreduce(x, MPI.NO_OP)):
        result += 1
    assert x.tolist() == [1, 1, 1]


def bracket(a, b):
    return f"({a} {b})"


@pytest.mark.parametrize(
    ("value", "op"),
    [
        (RANK, bracket),
        (0.1 + 1e16 * (-1) ** RANK * (RANK > 0), MPI.SUM),
        (True if RANK else np.float32(2), MPI.SUM),
        ([RANK], MPI.SUM),
        ({RANK}, MPI.BOR),
        (1 << 62, MPI.PROD),
        (float("nan") if RANK == 1 else RANK, MPI.MAX),
        ((RANK // 2, -RANK), MPI.MINLOC),
        (RANK, MPI.LAND),
        (np.arange(3) + 0.1 * RANK, MPI.SUM),
    ],
)
def test_reductions_fold_in_mpi4pys_order(near, value, op):
    before = calls(near)
    for method in ("allreduce", "scan", "exscan"):
        agree(near, method, value, op)
    agree(near, "reduce", value, op=op, root=SIZE - 1)
    assert calls(near) == before + 4


@pytest.mark.parametrize("value", [np.arange(50_000) * RANK, [RANK] * (50_000 if RANK == 1 else 1)], ids=["all", "one"])
def test_large_operands(near, value):
    """On more than two ranks they go to mpi4py's tree, even if only one rank has such a one."""
    path = "fell_through" if SIZE > 2 else "accelerated"
    before = calls(near, path)
    for method in ("allreduce", "reduce", "scan", "exscan"):
        agree(near, method, value)
    assert calls(near, path) == before + 4


def test_objects_between_hosts(fast):
    before = calls(fast, "accelerated")
    for value in (RANK + 0.1, np.arange(100_000) + RANK):
        for method in ("bcast", "gather", "allgather", "allreduce", "reduce", "scan", "exscan"):
            agree(fast, method, value)
        for method in ("scatter", "alltoall"):
            agree(fast, method, [value] * SIZE)
    assert calls(fast, "accelerated") >= before + 11


def test_the_programs_pickler(near):
    dumped = []
    MPI.pickle.__init__(lambda value: dumped.append(value) or marshal.dumps(value), marshal.loads)
    try:
        assert near.allgather(bracket.__code__) == [bracket.__code__] * SIZE  # which pickle refuses
        assert near.bcast(np.ones(2, np.uint8)) == b"\1\1"  # marshal takes an array for its bytes
        assert near.allreduce(1) == SIZE and dumped[0] is bracket.__code__
        MPI.pickle.__init__(protocol=2)
        assert agree(near, "bcast", read_only(np.ones(2))).flags.writeable
    finally:
        MPI.pickle.__init__()


def test_a_pickler_is_given_mpi4pys_buffer(near):
    MPI.pickle.__init__(pickle.dumps, lambda buffer: pickle.loads(buffer.tobytes()))
    try:
        assert near.allgather(RANK) == list(range(SIZE)) and near.allreduce(1) == SIZE
    finally:
        MPI.pickle.__init__()


def test_pkl5(near):
    comm, x = pkl5.Intracomm(near), np.arange(100_000)
    before = calls(near)
    assert np.array_equal(comm.bcast({"x": x + RANK})["x"], x)
    assert [each[0] for each in comm.allgather(x + RANK)] == list(range(SIZE))
    assert comm.allreduce(1) == SIZE and calls(near) > before + 1


def test_errors_are_mpi4pys(near):
    with pytest.raises(ValueError, match=f"expecting {SIZE} items, got 0"):
        near.alltoall([])
    with pytest.raises((pickle.PicklingError, AttributeError)):
        near.allgather(lambda: 0)
    with pytest.raises(MPI.Exception) as caught:
        near.bcast(0, root=SIZE)
    with pytest.raises(TypeError, match="unexpected keyword argument 'obj'"):
        near.allgather(0, obj=0)
    assert caught.value.Get_error_class() == MPI.ERR_ROOT and near.allreduce(1) == SIZE


class Alarm(Exception):
    pass


def ring(*_):
    raise Alarm


@pytest.mark.parametrize(
    "call",
    [
        lambda comm, x: comm.Allreduce(MPI.IN_PLACE, x),
        lambda comm, x: comm.Iallreduce(MPI.IN_PLACE, x).Wait(),
        lambda comm, x: comm.allreduce(x),
        lambda comm, x: comm.reduce(x),
        lambda comm, x: comm.allreduce(np.zeros(50_000)),
        lambda comm, x: comm.scan(np.zeros(50_000)),
    ],
    ids=["buffer", "request", "allreduce", "reduce", "large allreduce", "large scan"],
)
def test_a_signals_exception_comes_after_the_call(near, call):
    """The other ranks join only once rank 0's handler has had every chance to run."""
    x = np.ones(1)
    if RANK:
        WORLD.recv(source=0)
        time.sleep(0.15)
        call(near, x)
    else:
        previous = signal.signal(signal.SIGALRM, ring)
        for peer in range(1, SIZE):
            WORLD.send(None, peer)
        with pytest.raises(Alarm):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            call(near, x)
            time.sleep(10)  # in case the alarm is late
        signal.signal(signal.SIGALRM, previous)
    assert near.allgather(x[0]) == [x[0]] * SIZE
