"""The drop-in's calls go on while a thread holds the GIL. For two ranks.

MPI itself moves a request only while its rank is in MPI, so on plain mpi4py the `outside_mpi` tests do not hold.
"""

import time

import pytest
from calls import BUFFER_METHODS, buffer_call, every_other
from gil import HELD_UP, barrier_with_the_gil, blocking_call_finishes_without_the_gil, finishes_without_the_gil
from mpi4py import MPI
from mpi4py_ranks import on_both, served

LARGE = 300_007  # doubles, more than a rank can leave for its peer in one go
LATE_SECONDS = 0.08  # past the 50 ms after which a waiting rank looks into the delay

FORMS = [*BUFFER_METHODS, "Bcast derived", "Allgather derived", "Alltoallv derived", "Alltoallw derived"]
SOME_FORMS = ["Allreduce", "Alltoallv", "Allgather derived"]
CASES = [(form, 0) for form in FORMS] + [(form, LATE_SECONDS) for form in SOME_FORMS]


@pytest.fixture(scope="module")
def comm():
    with served(MPI.COMM_WORLD) as comm:
        yield comm


@pytest.fixture
def make_call(comm):
    datatypes = []

    def make(form, count, **options):
        method, _, is_derived = form.partition(" ")
        if is_derived:
            datatypes.append(every_other(count))
        return buffer_call(comm, method, count, datatype=datatypes[-1] if is_derived else None, **options)

    yield make
    for datatype in datatypes:
        datatype.Free()


@pytest.mark.parametrize(("form", "late_seconds"), CASES)
def test_requests_while_their_rank_is_outside_mpi(make_call, form, late_seconds):
    """A small call stands behind a large one."""
    calls = [make_call(form, count, nonblocking=True) for count in (LARGE, 5)]
    finished = finishes_without_the_gil(lambda: [call.run() for call in calls], MPI.Request.Waitall, late_seconds)
    assert all(on_both(all(call.is_right() for call in calls)))
    assert finished, HELD_UP


@pytest.mark.parametrize("late_seconds", [0, LATE_SECONDS])
@pytest.mark.parametrize("form", SOME_FORMS)
def test_a_blocking_call_in_another_thread(make_call, form, late_seconds):
    call = make_call(form, LARGE)
    call.run()  # so that the thread has no plan to make
    call.out.fill(0)
    assert blocking_call_finishes_without_the_gil(call.run, late_seconds), HELD_UP
    assert call.is_right()


@pytest.mark.parametrize(("form", "late_seconds"), CASES)
def test_requests_while_their_rank_is_in_mpi(comm, make_call, form, late_seconds):
    """Rank 1 comes to the barrier only when its calls are over, so a fault here is a deadlock."""
    calls = [make_call(form, count, nonblocking=True) for count in (LARGE, 5)]
    if comm.rank == 1:
        time.sleep(late_seconds)
    requests = [call.run() for call in calls]
    if comm.rank == 1:
        MPI.Request.Waitall(requests)
    barrier_with_the_gil(MPI.COMM_WORLD)
    MPI.Request.Waitall(requests)
    assert all(call.is_right() for call in calls)
