"""A signal handler's exception reaches the caller of a `Communicator`, whose later calls are right. For two ranks.

Loops of calls run on communicators of one rank, which never wait: a blocking call that is left in a wait fails its
communicator for good.
"""

import itertools
import signal
import time
from functools import partial

import numpy as np
import pytest
from calls import BLANK, COMMUNICATOR_FORMS, Tensor, communicator_call
from interrupts import Interrupter, alarm_handled_by, run_with_alarm
from mpi4py import MPI
from mpi4py_ranks import on_both

import ringcoll

ROUNDS = 40


@pytest.fixture(params=["untraced", "traced"])
def tracing(request, monkeypatch, tmp_path):
    if request.param == "traced":
        monkeypatch.setenv("RINGCOLL_TRACE", str(tmp_path / "trace.json"))


@pytest.fixture
def alone(tracing):
    with ringcoll.Communicator(MPI.COMM_SELF, timeout=60) as comm:
        yield comm


@pytest.fixture
def alarms(request):
    return Interrupter(f"{request.node.name} {MPI.COMM_WORLD.rank}")


def check_interrupted(alarms, call, step, longest_seconds=5e-4):
    for _ in range(ROUNDS):
        alarms.interrupt(step, longest_seconds)
        call.out.fill(BLANK)
        step()
        alarms.faults["a wrong result afterwards"] += not call.is_right()
    assert not +alarms.faults, alarms.faults


@pytest.mark.parametrize("form", COMMUNICATOR_FORMS)
def test_blocking_calls(alone, alarms, form):
    call = communicator_call(alone, form, 9)
    check_interrupted(alarms, call, call.run)


@pytest.mark.parametrize("form", COMMUNICATOR_FORMS)
def test_asynchronous_calls(alone, alarms, form):
    call = communicator_call(alone, form, 9, async_op=True)
    check_interrupted(alarms, call, lambda: call.run().wait())


@pytest.mark.parametrize("wrap", [memoryview, Tensor], ids=["buffer", "dlpack"])
def test_other_arrays(alone, alarms, wrap):
    if wrap is Tensor:
        alarms.allow_for_dlpack()
    call = communicator_call(alone, "all_reduce", 9, wrap=wrap)
    check_interrupted(alarms, call, call.run)


def test_scalars_new_results_and_mpi4pys_operations(alone, alarms):
    call = communicator_call(alone, "all_reduce", 9, op=MPI.Op(MPI.SUM))

    def step():
        assert alone.all_reduce(3, MPI.MAX) == 3 and alone.all_gather(np.float32(2)).tolist() == [2]
        call.run()

    check_interrupted(alarms, call, step)


def test_polling_a_call_in_the_background(alone, alarms):
    call = communicator_call(alone, "all_reduce", 100_000, async_op=True)

    def step():
        handle = call.run()
        while not handle.is_completed():
            pass

    check_interrupted(alarms, call, step, 2e-3)


def test_plans_and_statistics(alone, alarms):
    call = communicator_call(alone, "all_reduce", 9)

    def step():
        alone.plan("all_reduce", *call.run.args, **call.run.keywords)()
        alone.stats()

    check_interrupted(alarms, call, step)


def test_first_calls_that_make_a_plan(alone, alarms):
    """Each round has an operation, a type or an algorithm that the communicator has not met."""
    for algorithm, code, op in itertools.product(["auto", "ring"], "bHiLefd", ["sum", "prod", "min", "max"]):
        x, out = np.ones(7, code), np.zeros(7, code)
        run = partial(alone.all_reduce, x, op, out=out, algorithm=algorithm)
        alarms.interrupt(run, 2e-3, repeats=False)
        out.fill(0)
        alarms.faults["a wrong result afterwards"] += not (run() == 1).all()
    assert not +alarms.faults, alarms.faults


def test_shared_arrays(alone, alarms):
    """They are kept, so that a half-made one would show as two that share memory."""
    arrays = []
    for _ in range(ROUNDS):
        alarms.interrupt(lambda: arrays.append(alone.empty(1000)), 1e-3, repeats=False)
        arrays.append(alone.empty(1000))
    for number, array in enumerate(arrays):
        array.fill(number)
    assert [alone.all_reduce(array).mean() for array in arrays] == list(range(len(arrays)))
    assert not +alarms.faults, alarms.faults


def test_split_and_close(alone, alarms):
    parts = []
    for _ in range(ROUNDS // 2):
        alarms.interrupt(lambda: parts.append(alone.split(0)), 3e-3, repeats=False)
        parts.append(alone.split(0))
        assert parts[-1].all_reduce(3) == 3
        alarms.interrupt(parts[-1].close, 1e-3, repeats=False)
        while parts:
            parts.pop().close()
    assert not +alarms.faults, alarms.faults


def test_a_blocking_call_that_is_left_in_a_wait_fails_its_communicator(tracing):
    with ringcoll.Communicator(timeout=60) as comm:
        comm.barrier()
        if comm.rank == 1:
            with alarm_handled_by(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
                run_with_alarm(comm.barrier, 0.02, [])
            with pytest.raises(ringcoll.RingcollError):
                comm.barrier()
        on_both("interrupted")


def test_a_handler_that_returns_leaves_a_wait_undisturbed(tracing):
    with ringcoll.Communicator(timeout=60) as comm:
        call, handled = communicator_call(comm, "all_reduce", 9), []
        with alarm_handled_by(lambda *_: handled.append(True)):
            time.sleep(0.08 * (comm.rank == 0))
            run_with_alarm(call.run, 0.005, [])
            while not handled:
                time.sleep(0.001)
        assert call.is_right() and handled == [True]
