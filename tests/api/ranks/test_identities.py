"""Objects that are equal, copied or hashed alike are not taken for one another."""

import copy
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from mpi4py import MPI

import ringcoll


def star(program, group, data, hub):
    if group.index == hub:
        program.step(reads=[data, *group.others()], writes=[data, *group.others()])
    else:
        program.step(reads=[data], writes=[group.peer(hub)])
        program.step(reads=[group.peer(hub)], writes=[data])


@dataclass(frozen=True)
class Star:
    """A dataclass hashes only its fields, so these two classes' instances hash alike."""

    hub: int

    def __call__(self, program, group, data):
        star(program, group, data, self.hub % group.size)
        built.add(self)


@dataclass(frozen=True)
class Idle:
    hub: int

    def __call__(self, program, group, data):
        program.step(reads=[data], writes=[data])


built = set()


@pytest.fixture
def comm():
    with ringcoll.Communicator(timeout=60) as comm:
        yield comm


@pytest.mark.parametrize("async_op", [False, True])
def test_algorithms_with_equal_hashes_each_run(comm, async_op):
    built.clear()
    algorithms = [Star(-1), Star(-2)]
    assert hash(algorithms[0]) == hash(algorithms[1])
    for algorithm in algorithms * 2:
        result = comm.all_reduce(np.ones(5), algorithm=algorithm, async_op=async_op)
        assert ((result.wait() if async_op else result) == comm.size).all()
    assert built == set(algorithms)


@pytest.mark.mpi(min_size=2)
def test_an_algorithm_is_proved_although_a_sound_one_has_its_hash(comm):
    assert hash(Star(0)) == hash(Idle(0))
    comm.all_reduce(np.ones(5), algorithm=Star(0))
    with pytest.raises(ringcoll.ScheduleError):
        comm.all_reduce(np.ones(5), algorithm=Idle(0))


def test_mpi4pys_operations_print_nothing(comm, capfd, monkeypatch):
    """They cannot be hashed, and from Python 3.13 a careless look-up in a dictionary reports that."""
    monkeypatch.setattr(sys, "unraisablehook", sys.__unraisablehook__)
    for op, expected in [(MPI.SUM, 2 * comm.size), (MPI.Op(MPI.SUM), 2 * comm.size), (MPI.Op(MPI.MAX), 2)] * 2:
        assert comm.all_reduce(np.full(3, 2), op=op)[0] == comm.all_reduce(2, op, async_op=True).wait() == expected
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
@pytest.mark.parametrize("is_over", [False, True], ids=["pending", "over"])
@pytest.mark.parametrize("count", [1, 300_000])
def test_a_copy_of_a_handle_gives_the_result_or_a_type_error(comm, duplicate, is_over, count):
    handle = comm.all_gather(np.ones(count), async_op=True)
    if is_over:
        handle.wait()
    try:
        twin = duplicate(handle)
        result = twin.wait()
    except TypeError as error:
        assert "handle" in str(error).lower()
    else:
        assert np.array_equal(result, np.ones(count * comm.size)) and twin.is_completed()
        del twin
    assert np.array_equal(handle.wait(), np.ones(count * comm.size))
    assert comm.all_reduce(1) == comm.size
