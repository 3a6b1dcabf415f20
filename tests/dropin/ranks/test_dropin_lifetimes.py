"""What the drop-in knows of a handle lasts as long as the handle or the calls that use it. For two ranks."""

import resource
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from calls import buffer_call, every_other
from mpi4py import MPI
from mpi4py_ranks import on_both, served

SIDE = 2000  # of a matrix of 16 MB


@pytest.fixture
def pair():
    with served(MPI.COMM_WORLD) as comm:
        yield comm


@pytest.fixture(scope="module")
def matrix():
    """One for all tests, so that the memory in use stays close to its peak."""
    return np.empty((SIDE, SIDE), np.float32)


def cyclic_columns():
    spread = [MPI.DISTRIBUTE_NONE, MPI.DISTRIBUTE_CYCLIC]
    return MPI.FLOAT.Create_darray(2, 0, [SIDE, SIDE], spread, [MPI.DISTRIBUTE_DFLT_DARG, 1], [1, 2])


def struct_of_vectors():
    half = SIDE * SIDE // 2
    vector = MPI.FLOAT.Create_vector(half // 2, 1, 2)
    return MPI.Datatype.Create_struct([1, 1], [0, 4 * half], [vector, vector])


def indexed_rows():
    row = MPI.FLOAT.Create_vector(SIDE // 2, 1, 2).Create_resized(0, 4 * SIDE)
    return row.Create_indexed([1, SIDE - 1], [0, 1])


@pytest.mark.parametrize("make", [cyclic_columns, struct_of_vectors, indexed_rows])
def test_a_datatype_costs_no_memory_for_each_element(pair, matrix, make):
    """Each type is the even columns. A list of their two million runs would take twice the matrix's bytes."""
    matrix.fill(pair.rank)
    pair.Bcast(matrix)  # which touches whatever a call of this size stages its data in
    matrix.fill(pair.rank)
    peak_kib, datatype = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, make().Commit()
    pair.Bcast([matrix, 1, datatype])
    grown_bytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak_kib) << 10
    datatype.Free()
    assert (matrix[:, ::2].max(), matrix[:, 1::2].min()) == (0, pair.rank)
    assert max(on_both(grown_bytes)) < matrix.nbytes


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


@pytest.mark.parametrize("request_is", ["finished", "pending", "made with each"])
def test_thousands_of_datatypes_leave_memory_flat(pair, request_is):
    """If their layouts were kept, the types would take 16 MB or more."""
    places = np.random.default_rng(0).permutation(2000)[:1000]
    x, out, listed = np.arange(2000.0), np.zeros(1000), places.tolist()

    def churn(comm, count):
        for _ in range(count):
            datatype = MPI.DOUBLE.Create_indexed_block(1, listed).Commit()
            if request_is == "made with each":
                comm.Iallgather([x, 1, datatype], out).Wait()
            else:
                comm.Allgather([x, 1, datatype], out)
            datatype.Free()

    call = buffer_call(pair, "Allreduce", 100_000, nonblocking=True)
    request = call.run() if request_is != "pending" or pair.rank == 0 else None
    if request_is != "pending":
        request.Wait()
    with served(MPI.COMM_SELF) as alone:
        churn(alone, 100)
        before = resident_bytes()
        churn(alone, 2000)
        grown_bytes = on_both(resident_bytes() - before)
    (call.run() if request is None else request).Wait()
    assert call.is_right() and (out == places).all()
    assert max(grown_bytes) < 6 << 20


def free_and_reuse(datatype, count):
    """Free a type, and have others of another layout take over its handle and its memory."""
    datatype.Free()
    others = [MPI.DOUBLE.Create_vector(count, 1, 3).Create_resized(0, 8).Commit() for _ in range(8)]
    with served(MPI.COMM_SELF) as alone:
        for other in others:
            alone.Allgather([np.zeros(3 * count), 1, other], np.zeros(count))
    return others


MOVES = ["Bcast", "Gather", "Scatterv", "Allgather", "Alltoallw"]


@pytest.mark.parametrize("method", MOVES)
def test_a_datatype_is_freed_while_a_request_uses_it(pair, method):
    """The type's user is rank 0, and rank 1 starts only when it is gone. The call waits behind another."""
    count = 100_000
    datatype = every_other(count)
    calls = [buffer_call(pair, "Allreduce", 5, nonblocking=True)]
    calls.append(buffer_call(pair, method, count, nonblocking=True, datatype=datatype))
    if pair.rank == 1:
        on_both("freed")
    requests = [call.run() for call in calls]
    others = free_and_reuse(datatype, count)
    if pair.rank == 0:
        on_both("freed")
    MPI.Request.Waitall(requests)
    for other in others:
        other.Free()
    assert all(call.is_right() for call in calls)


@pytest.mark.parametrize("count", [5, 300_000])
def test_another_thread_frees_a_datatype_during_a_blocking_call(pair, count):
    """Rank 1 receives through the type, and rank 0 sends only when it is gone. Plain MPICH garbles this."""
    datatype, x, others = every_other(count), np.full(2 * count, float(pair.rank)), []
    pair.Bcast([x.copy(), 1, datatype])  # so that the next call has nothing to prepare
    if pair.rank == 0:
        on_both("freed")
        pair.Bcast([x, 1, datatype])
        others.append(datatype)
    else:
        thread = threading.Thread(target=pair.Bcast, args=([x, 1, datatype],))
        thread.start()
        time.sleep(0.1)
        others += free_and_reuse(datatype, count)
        on_both("freed")
        thread.join()
    for other in others:
        other.Free()
    assert (x[::2] == 0).all() and (x[1::2] == pair.rank).all()


@pytest.mark.parametrize("attribute_comes", ["first", "after a call", "with no call"])
def test_a_delete_callback_makes_a_collective_and_the_handle_is_reused(pair, attribute_comes):
    """The order of the attribute and the first call decides whether the drop-in's own callback has run by then."""
    outcomes = []

    def sum_on(comm, *_):
        call = buffer_call(comm, "Allreduce", 3)
        call.run()
        outcomes.append(call.is_right())

    keyval = MPI.Comm.Create_keyval(delete_fn=sum_on)
    for color in (0, pair.rank, 0, pair.rank):
        comm = pair.Split(color)
        if attribute_comes == "after a call":
            sum_on(comm)
        comm.Set_attr(keyval, "a library's state")
        if attribute_comes == "first":
            sum_on(comm)
        comm.Free()
        successor = pair.Split(pair.rank - color)  # of one rank after two, and of two after one
        sum_on(successor)
        successor.Free()
    MPI.Comm.Free_keyval(keyval)
    assert outcomes == [True] * (8 if attribute_comes == "with no call" else 12)
