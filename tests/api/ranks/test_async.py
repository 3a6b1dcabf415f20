"""`async_op`, `plan` and users' functions."""

import threading
import time

import numpy as np
import pytest
from oracle import assert_equal

import ringcoll


def test_calls_complete_in_order_and_a_synchronous_one_comes_last(comm):
    n, x = comm.size, np.ones(50_000)
    comm.all_reduce(x.copy())
    handles = [comm.all_reduce(x, async_op=True), comm.all_gather(x[:2], async_op=True), comm.barrier(async_op=True)]
    assert comm.all_reduce(x)[0] == n * n
    assert all(handle.is_completed() for handle in handles)
    assert handles[0].wait() is x
    assert_equal(handles[1].wait(), np.full(2 * n, float(n)))
    assert handles[2].wait() is None


def test_a_call_progresses_while_python_computes(comm):
    x = np.ones(300_000)
    handle, deadline = comm.all_reduce(x, async_op=True), time.monotonic() + 60
    while not handle.is_completed():
        assert time.monotonic() < deadline
    assert (x == comm.size).all()


@pytest.mark.mpi(min_size=2)
def test_a_call_with_counts_returns_before_its_peers_arrive(comm, everyones):
    if comm.rank:
        everyones(None)
    handle = comm.all_to_all(np.arange(comm.size), send_counts=[1] * comm.size, async_op=True)
    if not comm.rank:
        everyones(None)
    assert handle.wait().tolist() == [comm.rank] * comm.size


def test_a_plan_runs_on_the_arrays_it_was_given(comm):
    x, out = np.zeros((comm.size, 4)), np.zeros((comm.size, 4))
    plans = [
        comm.plan("all_reduce", x, "max", out=out, algorithm="ring"),
        comm.plan("all_reduce", x[:, ::2], "max", out=out[:, ::2]),
        comm.plan("all_to_all", x, async_op=True),
    ]
    assert not out.any()
    for step in range(3):
        x[:] = comm.rank + step
        assert plans[0]() is out
        assert (out == comm.size - 1 + step).all()
        x += 1
        assert (plans[1]() == comm.size + step).all()
        assert plans[2]().wait()[:, 0].tolist() == [rank + step + 1 for rank in range(comm.size)]
    with pytest.raises(ValueError, match="unknown collective"):
        comm.plan("close")


def test_a_plan_is_refused_after_close():
    with ringcoll.Communicator() as comm:
        run = comm.plan("all_reduce", np.ones(3))
    with pytest.raises(ringcoll.RingcollError, match="closed"):
        run()


@pytest.mark.mpi(min_size=2)
def test_a_users_function_is_proved_before_it_runs(comm):
    def forgetful(program, group, data):
        program.step([data], [data])

    def star(program, group, data):
        if group.index:
            program.step([data], [group.peer(0)])
            program.step([group.peer(0)], [data])
        else:
            program.step([data, *group.others()], [data, *group.others()])

    x = np.ones(100_000)
    with pytest.raises(ringcoll.ScheduleError, match="forgetful: rank 0, step 0, chunk 0"):
        comm.all_reduce(x, algorithm=forgetful)
    assert (comm.all_reduce(x, algorithm=star) == comm.size).all()
    assert comm.stats()["algorithm"] == "star"


@pytest.mark.mpi(min_size=2)
def test_callbacks_go_on_after_one_that_raises_a_base_exception(comm, everyones):
    def leave(handle):
        done.set()
        if threading.current_thread() is not threading.main_thread():
            raise SystemExit

    for _ in range(2):
        done = threading.Event()
        if comm.rank:
            everyones(None)
        comm.all_reduce(np.ones(100_000), async_op=True).add_done_callback(leave)
        if not comm.rank:
            everyones(None)
        assert done.wait(30)
