"""Signal handlers in the drop-in: each runs after the whole call, and its exception reaches the program. For two ranks.

Loops of calls run on communicators of one rank, as two ranks would stop at different calls.
"""

import itertools
import os
import signal
import threading
import time
from functools import partial

import numpy as np
import pytest
from calls import BLANK, BUFFER_METHODS, OBJECT_METHODS, Tensor, buffer_call, every_other, object_call
from interrupts import Interrupter, alarm_handled_by, run_with_alarm
from mpi4py import MPI
from mpi4py_ranks import on_both, served

ROUNDS = 60
ALARM_SECONDS, LATE_SECONDS = 0.005, 0.075  # the signal comes early in a wait of more than 50 ms


@pytest.fixture
def alone():
    with served(MPI.COMM_SELF) as comm:
        yield comm


@pytest.fixture
def pair():
    with served(MPI.COMM_WORLD) as comm:
        yield comm


@pytest.fixture
def alarms(request):
    return Interrupter(f"{request.node.name} {MPI.COMM_WORLD.rank}")


def check_interrupted(alarms, step, is_right, longest_seconds=5e-4):
    for _ in range(ROUNDS):
        alarms.interrupt(step, longest_seconds)
        alarms.faults["a wrong result afterwards"] += not is_right()
    assert not +alarms.faults, alarms.faults


def check_call(alarms, call, finish=lambda request: None):
    def step():
        finish(call.run())

    def is_right():
        call.out.fill(BLANK)
        step()
        return call.is_right()

    check_interrupted(alarms, step, is_right)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Tensor], ids=["array", "buffer", "dlpack"])
@pytest.mark.parametrize("method", BUFFER_METHODS)
def test_blocking_calls(alone, alarms, method, wrap):
    if wrap is Tensor:
        alarms.allow_for_dlpack()
    check_call(alarms, buffer_call(alone, method, 9, wrap=wrap))


@pytest.mark.parametrize("method", BUFFER_METHODS)
def test_nonblocking_calls(alone, alarms, method):
    check_call(alarms, buffer_call(alone, method, 9, nonblocking=True), MPI.Request.Wait)


COMPLETIONS = [f"{verb}{which}" for verb in ("Wait", "Test", "wait", "test") for which in ("", "all", "any", "some")]


def complete(form, request):
    while request:
        getattr(MPI.Request, form)(request if len(form) == len("Wait") else [request])


@pytest.mark.parametrize("form", COMPLETIONS)
def test_every_wait_and_test(alone, alarms, form):
    check_call(alarms, buffer_call(alone, "Allreduce", 20_000, nonblocking=True), partial(complete, form))


@pytest.mark.parametrize("method", OBJECT_METHODS)
def test_object_collectives(alone, alarms, method):
    run, expected = object_call(alone, method)
    check_interrupted(alarms, run, lambda: run() == expected)


def test_calls_that_fall_through(alone, alarms):
    x, out = np.ones(3, np.longdouble), np.zeros(3, np.longdouble)
    check_interrupted(alarms, partial(alone.Allreduce, x, out), lambda: alone.Allreduce(x, out) or (out == 1).all())


@pytest.mark.parametrize("nonblocking", [False, True])
def test_new_datatypes_and_their_free(alone, alarms, nonblocking):
    """MPI gives a freed handle to the next type, which has another layout."""
    x, out, strides = np.arange(64.0), np.zeros(4), itertools.cycle(range(2, 13))

    def gathers_rightly():
        stride = next(strides)
        datatype = MPI.DOUBLE.Create_vector(4, 1, stride).Commit()
        if nonblocking:
            alone.Iallgather([x, 1, datatype], out).Wait()
        else:
            alone.Allgather([x, 1, datatype], out)
        datatype.Free()
        return out.tolist() == [0, stride, 2 * stride, 3 * stride]

    def is_right():
        alone.Ibarrier().Wait()  # for a request that the exception made the step drop
        return gathers_rightly()

    for _ in range(4):
        check_interrupted(alarms, gathers_rightly, is_right, 2e-3)


def test_a_free_that_is_interrupted_leaves_no_layout_behind(alone, alarms):
    x, out = np.arange(64.0), np.zeros(4)
    for stride in itertools.islice(itertools.cycle(range(2, 13)), 5 * ROUNDS):
        datatypes = [MPI.DOUBLE.Create_vector(4, 1, stride).Commit() for _ in range(4)]
        for datatype in datatypes:
            alone.Allgather([x, 1, datatype], out)
            alarms.faults["an old layout"] += out[1] != stride
        alarms.interrupt(partial(free_all, datatypes), 5e-5, repeats=False)
        free_all(datatypes)
    assert not +alarms.faults, alarms.faults


def free_all(handles):
    for handle in filter(None, handles):
        handle.Free()


@pytest.mark.parametrize("derive", ["Dup", "Split", "Create_cart"])
def test_new_communicators_and_their_free(alone, alarms, derive):
    made, x = [], np.arange(3.0)

    def sums_rightly():
        out = np.zeros(3)
        made.append(getattr(alone, derive)(*([[1]] if derive == "Create_cart" else [])))
        made[-1].Allreduce(x, out)
        made[-1].Free()
        return (out == x).all()

    def is_right():
        free_all(made)
        made.clear()
        return sums_rightly()

    check_interrupted(alarms, sums_rightly, is_right, 5e-3)


def test_first_calls_that_make_a_plan(alone, alarms):
    """Each round has an operation and a type, or a size, that the communicator has not met."""
    operations = [MPI.SUM, MPI.PROD, MPI.MIN, MPI.MAX, MPI.BAND, MPI.BOR]
    for count, code, op in itertools.product([3, 70_000], "bBhHiIlL", operations):
        x, out = np.ones(count, code), np.zeros(count, code)
        alarms.interrupt(partial(alone.Allreduce, x, out, op), 2e-3, repeats=False)
        out.fill(0)
        alone.Allreduce(x, out, op)
        alarms.faults["a wrong result afterwards"] += not (out == 1).all()
    assert not +alarms.faults, alarms.faults


def run_once_despite(alarms, call, longest_seconds):
    """Interrupt a call, and make it again if its output shows that it never started."""
    alarms.interrupt(call.run, longest_seconds, repeats=False)
    if (call.out == BLANK).all():
        call.run()
    alarms.faults["a wrong or partial result"] += not call.is_right()


WITH_A_RESULT_EVERYWHERE = ["Allreduce", "Scan", "Reduce_scatter", "Scatterv", "Allgather", "Alltoallv", "Alltoallw"]


@pytest.mark.parametrize("method", WITH_A_RESULT_EVERYWHERE)
def test_a_call_of_two_ranks_completes_or_never_starts(pair, alarms, method):
    for count in itertools.islice(itertools.cycle([1, 100, 3000, 50_000]), ROUNDS):
        datatype = every_other(count) if method in ("Allgather", "Alltoallw") else None
        run_once_despite(alarms, buffer_call(pair, method, count, datatype=datatype), 1e-3)
        free_all([datatype])
    assert on_both(+alarms.faults) == [{}, {}]


def test_the_first_call_and_the_free_of_two_ranks(pair, alarms):
    """Communicators of one rank and of two take turns, so that a handle's next owner has other ranks."""
    for turn in range(ROUNDS):
        comm = pair.Split(pair.rank if turn % 2 else 0)
        run_once_despite(alarms, buffer_call(comm, "Allreduce", 5), 3e-3)
        alarms.interrupt(comm.Free, 2e-4, repeats=False)
        free_all([comm])
    assert on_both(+alarms.faults) == [{}, {}]


def waiting_call(comm, form):
    """A call in which rank 1 waits for rank 0, and a judge of its list of results."""
    if form in OBJECT_METHODS:
        run, expected = object_call(comm, form)
        return run, lambda results: results == [expected]
    call = buffer_call(comm, "Allreduce" if form in COMPLETIONS else form, 5, nonblocking=form in COMPLETIONS)
    if form not in COMPLETIONS:
        return call.run, lambda results: call.is_right()
    if comm.rank == 0:
        return lambda: call.run().Wait(), lambda results: call.is_right()
    request = call.run()
    return partial(getattr(MPI.Request, form), request if form == "Wait" else [request]), lambda _: call.is_right()


def run_late_or_with_alarm(comm, run, results):
    if comm.rank == 0:
        time.sleep(LATE_SECONDS)
        results.append(run())
    else:
        run_with_alarm(run, ALARM_SECONDS, results)


WAITING = ["Allreduce", "Bcast", "Gatherv", "Alltoallv", "Barrier", "Wait", "Waitall", "Waitany", "Waitsome"]


@pytest.mark.parametrize("form", [*WAITING, *OBJECT_METHODS])
def test_a_handler_that_makes_collectives_runs_after_the_call(pair, form):
    """As one that saves a checkpoint does. Rank 0 makes the same calls after its own, with no signal."""
    saved, results = [], []

    def save(*_):
        is_over = form in OBJECT_METHODS or is_right(results)
        state = np.full(5, 100.0 + pair.rank)
        pair.Allreduce(MPI.IN_PLACE, state)
        saved.append((is_over, state[0], pair.allreduce(["state"]), pair.bcast(f"from {pair.rank}")))

    on_both("ready")
    run, is_right = waiting_call(pair, form)
    with alarm_handled_by(save):
        run_late_or_with_alarm(pair, run, results)
        if pair.rank == 0:
            save()
        while not saved:  # the signal is still to come if this rank was the later one after all
            time.sleep(0.001)
    assert saved == [(True, 201, ["state", "state"], "from 0")] and is_right(results)


@pytest.mark.parametrize("form", ["Allreduce", "Wait", "allreduce", "scan", "bcast"])
def test_an_exception_in_a_long_wait_comes_after_the_call(pair, form):
    on_both("ready")
    (run, is_right), results = waiting_call(pair, form), []
    with alarm_handled_by(signal.default_int_handler):
        if pair.rank == 0:
            run_late_or_with_alarm(pair, run, results)
        else:
            with pytest.raises(KeyboardInterrupt):
                run_late_or_with_alarm(pair, run, results)
                time.sleep(10)
    assert is_right(results) or (pair.rank == 1 and form in OBJECT_METHODS and not results)
    assert pair.allreduce([pair.rank]) == [0, 1]


def test_the_program_sees_only_its_own_handlers(pair):
    seen = []

    def first(number, frame):
        seen.append((number, signal.getsignal(number)))

    def look():
        time.sleep(2 * ALARM_SECONDS)
        seen.append((signal.SIGALRM, signal.getsignal(signal.SIGALRM)))

    interrupt_handler, watcher = signal.getsignal(signal.SIGINT), threading.Thread(target=look)
    on_both("ready")
    with alarm_handled_by(first):
        watcher.start()
        run_late_or_with_alarm(pair, object_call(pair, "allreduce")[0], [])
        watcher.join()
        assert signal.getsignal(signal.SIGALRM) is first and signal.signal(signal.SIGALRM, signal.SIG_IGN) is first
        run_late_or_with_alarm(pair, pair.Barrier, [])
        assert signal.signal(signal.SIGALRM, first) is signal.SIG_IGN
        signal.setitimer(signal.ITIMER_REAL, 0)
    assert seen == [(signal.SIGALRM, first)] * (1 + pair.rank)
    assert signal.getsignal(signal.SIGINT) is interrupt_handler


def test_an_event_loop_hears_of_a_signal_once(pair):
    """asyncio learns of signals through `set_wakeup_fd`, and runs its callback for every byte there."""
    reader, writer = os.pipe2(os.O_NONBLOCK)
    on_both("ready")
    usual = signal.set_wakeup_fd(writer)
    with alarm_handled_by(lambda *_: None):
        run_late_or_with_alarm(pair, object_call(pair, "allreduce")[0], [])
        time.sleep(2 * ALARM_SECONDS)
    assert signal.set_wakeup_fd(usual) == writer
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert list(pipe.read()) == [signal.SIGALRM] * pair.rank
