"""Hosts that refuse things or are crowded, and programs that make many communicators."""

import errno
import gc
import os
import time
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI
from oracle import assert_equal, input_and_result, inputs

import ringcoll
from ringcoll.runtime.team.cores import Quota, Seat

pytestmark = pytest.mark.mpi(min_size=2)
WORLD = MPI.COMM_WORLD
ODD = WORLD.rank == WORLD.size - 1


def mapped_files():
    """ringcoll's, one entry a mapping."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line.split(maxsplit=5)[5] for line in lines if "/memfd:ringcoll" in line or "/dev/shm/ringcoll-" in line]


def refuse(monkeypatch, name, code, prefix=""):
    """Make a function of `os` fail, where its first argument starts like this."""
    original = getattr(os, name, None)

    def refusing(first, *rest, **keywords):
        if str(first).startswith(prefix):
            raise OSError(code, os.strerror(code))
        return original(first, *rest, **keywords)

    monkeypatch.setattr(os, name, refusing, raising=False)


def sums(comm):
    return all((comm.all_reduce(np.ones(count)) == comm.size).all() for count in (1, 1 << 20))


@pytest.mark.parametrize("refused", ["memfd", "proc", "proc on one rank"])
def test_without_memfd_or_proc_ranks_share_a_file_that_is_already_removed(monkeypatch, everyones, refused):
    if refused == "memfd":
        refuse(monkeypatch, "memfd_create", errno.ENOSYS)
    elif refused == "proc" or ODD:
        refuse(monkeypatch, "stat", errno.EACCES, "/proc/")
        refuse(monkeypatch, "readlink", errno.EACCES, "/proc/")
    before = mapped_files()
    with ringcoll.Communicator(timeout=30) as comm:
        assert sums(comm)
        (new,) = set(mapped_files()) - set(before)
        assert new.startswith("/dev/shm/") and new.endswith("(deleted)")
    assert mapped_files() == before


def test_a_python_without_memfd_create_still_uses_it(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    before = mapped_files()
    with ringcoll.Communicator(timeout=30) as comm:
        assert sums(comm)
        assert mapped_files()[-1].startswith("/memfd:") and len(mapped_files()) == len(before) + 1


def test_with_no_way_to_share_memory_ranks_use_mpi_and_say_so_once(monkeypatch, everyones, capfd):
    refuse(monkeypatch, "memfd_create", errno.EPERM)
    refuse(monkeypatch, "posix_fallocate", errno.ENOSPC)
    with ringcoll.Communicator(timeout=30) as comm:
        assert sums(comm)
    assert sum(everyones(capfd.readouterr().err.count("cannot share memory"))) == 1


@contextmanager
def on_one_core(everyones):
    mask = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(everyones(mask)[0])})
    try:
        yield
    finally:
        os.sched_setaffinity(0, mask)


def assert_takes_turns(comm):
    """Ranks that spin until they are preempted would need a scheduler's time slice for every call."""
    assert comm._engine.state.waiting.spins == 0
    x, used = np.zeros(8), time.process_time()
    for _ in range(1000):
        comm.all_reduce(x)
    assert time.process_time() - used < 1


def test_an_affinity_mask_of_one_core(transport, everyones):
    with on_one_core(everyones), ringcoll.Communicator(timeout=30) as comm:
        assert_takes_turns(comm)


def test_two_ranks_pinned_to_one_core_of_many(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0} if WORLD.rank < 2 else set(range(64)))
    with ringcoll.Communicator(timeout=30) as comm:
        assert_takes_turns(comm)


def test_a_quota_of_one_core_among_many(transport, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr("ringcoll.runtime.team.members.find_quota", lambda: Quota(1.0))
    with ringcoll.Communicator(timeout=30) as comm:
        assert_takes_turns(comm)
        assert comm._engine.state.waiting.yield_ns <= 1_000_000  # yielding would spend the quota


def holdings():
    """Descriptors, mappings, threads and MPI communicators. MPI gives a new one the lowest free handle."""
    gc.collect()
    ringcoll.Communicator().close()  # it frees the dropped ones
    probes = [MPI.COMM_SELF.Dup() for _ in range(8)]
    handle = max(probe.py2f() & 0xFFFF for probe in probes)
    for probe in probes:
        probe.Free()
    mappings = Path("/proc/self/maps").read_text().count("\n")
    return np.array([len(os.listdir("/proc/self/fd")), mappings, len(os.listdir("/proc/self/task")), handle])


def use_communicators(monkeypatch, count):
    """Closed, split and dropped ones, on both transports. Each turn makes two."""
    for turn in range(count // 2):
        monkeypatch.setenv("RINGCOLL_TRANSPORT", ("auto", "mpi")[turn % 2])
        comm = ringcoll.Communicator(timeout=30)
        part = comm.split(0)
        if turn % 5 == 0:
            assert part.all_reduce(np.ones(1), async_op=True).wait()[0] == comm.size
        if turn % 3:
            part.close()
            comm.close()


def test_many_communicators_leave_nothing(monkeypatch):
    use_communicators(monkeypatch, 20)
    before = holdings()
    use_communicators(monkeypatch, int(os.environ.get("COMMUNICATORS", "100")))
    assert (holdings() - before <= [4, 12, 2, 12]).all(), (before, holdings())


def test_a_plan_keeps_its_dropped_communicator_open(transport):
    x = np.ones(1)
    planned = ringcoll.Communicator(timeout=30).plan("all_reduce", x)
    holdings()
    assert planned()[0] == WORLD.size


def test_a_described_machine_of_two_sockets_with_a_core_for_each_rank(monkeypatch):
    """The schedules and the layout of staging are that machine's. Waiting still suits the real one."""
    seat = Seat(WORLD.rank % 2, WORLD.rank % 2)
    monkeypatch.setattr("ringcoll.runtime.team.members.find_seat", lambda *_: seat)
    monkeypatch.setattr("ringcoll.selection.rules.Shape.has_many_cores", True)
    with ringcoll.Communicator(timeout=60) as comm:
        assert comm.stats()["machine"]["caches_per_host"] == 2
        ran = set()
        for count, collective in product((1, 3001, 200_003), ("all_reduce", "reduce_scatter", "broadcast")):
            own, expected = input_and_result(collective, inputs(comm.size, count * comm.size), comm.rank)
            assert_equal(getattr(comm, collective)(own), expected)
            ran.add(comm.stats()["algorithm"])
        on_one_host = comm.stats()["machine"]["hosts"] == 1
        assert ran >= {"butterfly", "hierarchical", *["halving"] * on_one_host}
