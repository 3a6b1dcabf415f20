"""A `Communicator`'s calls go on while a thread holds the GIL. For two ranks."""

import threading

import pytest
from calls import COMMUNICATOR_FORMS, communicator_call
from gil import HELD_UP, blocking_call_finishes_without_the_gil, finishes_without_the_gil
from mpi4py_ranks import on_both

import ringcoll

LARGE = 300_007  # doubles, more than a rank can leave for its peer in one go
LATE_SECONDS = 0.08  # past the 50 ms after which a waiting rank looks into the delay


@pytest.fixture(scope="module", params=["memory", "messages", "traced"])
def comm(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RINGCOLL_TRANSPORT", "mpi" if request.param == "messages" else "auto")
        if request.param == "traced":
            patch.setenv("RINGCOLL_TRACE", str(tmp_path_factory.mktemp("trace") / "trace.json"))
        communicator = ringcoll.Communicator(timeout=60)
    with communicator:
        yield communicator


def check_pending(calls, late_seconds):
    def start():
        return [call.run(async_op=True) for call in calls]

    finished = finishes_without_the_gil(start, lambda handles: [handle.wait() for handle in handles], late_seconds)
    assert all(on_both(all(call.is_right() for call in calls)))
    assert finished, HELD_UP


@pytest.mark.parametrize("form", COMMUNICATOR_FORMS)
def test_pending_calls(comm, form):
    """A small call stands behind a large one, and neither has a plan yet."""
    check_pending([communicator_call(comm, form, count) for count in (LARGE, 5)], 0)


RELAYED = ["all_reduce", "reduce_scatter counts", "all_gather auto", "gather auto", "scatter", "all_to_all counts"]


@pytest.mark.parametrize("form", RELAYED)
def test_pending_calls_of_a_forced_algorithm(comm, form):
    """An algorithm that relays blocks exchanges their counts first, so it learns its sizes only in the background."""
    check_pending([communicator_call(comm, form, count, algorithm="ring") for count in (LARGE, 5)], 0)


@pytest.mark.parametrize("algorithm", ["auto", "ring"])
@pytest.mark.parametrize("form", ["all_reduce", "all_gather auto", "all_to_all counts"])
def test_pending_calls_whose_peer_is_late(comm, form, algorithm):
    check_pending([communicator_call(comm, form, count, algorithm=algorithm) for count in (LARGE, 5)], LATE_SECONDS)


def test_a_long_queue_of_pending_calls(comm):
    check_pending([communicator_call(comm, form, count) for count in range(2, 12) for form in COMMUNICATOR_FORMS], 0)


def test_a_callback_does_not_hold_up_the_calls_behind_it(comm):
    """The callback needs the GIL, and the next call does not."""
    calls, called = [communicator_call(comm, "all_reduce", LARGE) for _ in range(3)], threading.Event()

    def start():
        handles = [call.run(async_op=True) for call in calls]
        handles[0].add_done_callback(lambda _: called.set())
        return handles

    assert finishes_without_the_gil(start, lambda handles: [handle.wait() for handle in handles], 0), HELD_UP
    assert all(call.is_right() for call in calls) and called.wait(10)


@pytest.mark.parametrize("late_seconds", [0, LATE_SECONDS])
@pytest.mark.parametrize("form", ["all_reduce", "all_gather auto", "all_to_all counts"])
def test_a_blocking_call_in_another_thread(comm, form, late_seconds):
    call = communicator_call(comm, form, LARGE)
    call.run()  # so that the thread has no plan to make
    call.out.fill(0)
    assert blocking_call_finishes_without_the_gil(call.run, late_seconds), HELD_UP
    assert call.is_right()
