"""What a program finds under `ringcoll.run`, which must start these tests."""

import copy
import inspect
import os
import pickle

import numpy as np
import pytest
from mpi4py import MPI
from mpi4py.util import pkl5

from ringcoll.dropin import comms

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
YOUTH = 32

pytestmark = pytest.mark.skipif(not comms.serves_everyone(), reason="it needs ringcoll.run")


def calls(method, path="accelerated"):
    return WORLD.stats()[path].get(method, 0)


def total(comm, dtype=float):
    x = np.ones(1, dtype)
    comm.Allreduce(MPI.IN_PLACE, x)
    return x[0]


def test_the_world_is_mpi4pys_own():
    """petsc4py, for one, tests the module of a communicator's type."""
    child = WORLD.Dup()
    assert type(WORLD) is type(child) is MPI.Intracomm and MPI.Intracomm.__module__ == "mpi4py.MPI"
    assert pickle.loads(pickle.dumps(WORLD)) is WORLD and copy.copy(WORLD) == WORLD
    assert total(WORLD) == total(child) == SIZE
    for comm in (WORLD, child):
        comm.free()
    assert WORLD and total(WORLD) == SIZE and child == MPI.COMM_NULL
    with pytest.raises(MPI.Exception) as caught:
        child.Barrier()
    assert caught.value.Get_error_class() == MPI.ERR_COMM


def test_methods_describe_themselves():
    assert list(inspect.signature(WORLD.Reduce).parameters) == ["sendbuf", "recvbuf", "op", "root"]
    assert "Reduce to Root" in WORLD.Reduce.__doc__ and MPI.Comm.bcast.__qualname__ == "Comm.bcast"


def test_attribute_callbacks_run_only_for_the_programs_own_calls():
    events = []
    key = MPI.Comm.Create_keyval(lambda *_: events.append("copy"), lambda *_: events.append("delete"))
    comm = WORLD.Dup()
    comm.Set_attr(key, 1)
    assert total(comm) == SIZE and not events
    comm.Free()
    MPI.Comm.Free_keyval(key)
    assert events == ["delete"]


class Subclass(MPI.Intracomm):
    def Allreduce(self, *arguments):
        return super().Allreduce(*arguments)


def test_wrappers_mix_in_one_call():
    wrappers, before = (
        [pkl5.Intracomm, Subclass, MPI.Intracomm, lambda c: MPI.Comm.fromhandle(c.handle)],
        calls("Allreduce"),
    )
    for turn in range(400):
        assert total(wrappers[(turn + RANK) % len(wrappers)](WORLD), int) == SIZE
    assert calls("Allreduce") == before + 400


def test_topologies():
    grid, right = WORLD.Create_cart([SIZE, 1], [True, False]), [(RANK + 1) % SIZE]
    ring, graph = grid.Sub([True, False]), WORLD.Create_dist_graph([RANK], [1], right)
    assert ring.neighbor_allgather(RANK) == [(RANK - 1) % SIZE, *right]
    ring.Neighbor_allgather(np.ones(1), np.ones(2))
    assert calls("neighbor_allgather", "fell_through") == calls("Neighbor_allgather", "fell_through") == 1
    for comm, kind in ((grid, MPI.Cartcomm), (ring, MPI.Cartcomm), (graph, MPI.Distgraphcomm)):
        before = calls("Allreduce")
        assert type(comm) is kind and all(total(comm) == SIZE for _ in range(400))
        assert calls("Allreduce") == before + 400
        comm.Free()


def test_a_young_communicator_leaves_exact_calls_to_mpi():
    comm, fast, slow = WORLD.Dup(), calls("Allreduce"), calls("Allreduce", "fell_through")
    assert all(total(comm, int) == SIZE for _ in range(YOUTH + 5))
    assert (calls("Allreduce") - fast, calls("Allreduce", "fell_through") - slow) == (5, YOUTH)
    assert "first calls" in comm.summary()
    comm.Free()


def test_a_refused_call_does_not_age_a_communicator():
    """Or one rank would set it up a call before the others."""
    comm = WORLD.Dup()
    if RANK == 0:
        for call in (lambda: comm.Bcast("text"), lambda: comm.Allgather(None, 3), lambda: comm.bcast(lambda: 0)):
            with pytest.raises((TypeError, AttributeError, pickle.PicklingError)):
                call()
    assert all(total(comm, int) == SIZE for _ in range(YOUTH + 5))
    comm.Free()


def test_floats_are_ringcolls_from_the_first_call():
    for op in (MPI.MIN, MPI.MAX):
        comm, x = WORLD.Dup(), np.where(np.arange(SIZE) == RANK, np.nan, 1.0)
        comm.Allreduce(MPI.IN_PLACE, x, op)
        assert np.isnan(x).all()
        comm.Free()


def test_a_freed_communicator_passes_its_engine_on():
    services, descriptors = set(), set()
    for _ in range(20):
        comm = WORLD.Dup()
        assert total(comm) == SIZE
        services.add(comms.served(comm).service)
        descriptors.add(len(os.listdir("/proc/self/fd")))
        comm.Free()
    assert len(services) == len(descriptors) == 1


def test_ranks_free_in_different_orders():
    comms = [WORLD.Split(0, -RANK) for _ in range(3)]
    for _ in range(3):
        assert [total(comm) for comm in comms] == [SIZE] * 3
        for comm in comms[:: 1 if RANK else -1]:
            comm.Free()
        comms = [WORLD.Split(0, -RANK) for _ in range(3)]
    for comm in comms:
        comm.Free()


def test_an_intercommunicator_stays_on_mpi():
    half = WORLD.Split(RANK > 0)
    bridge = half.Create_intercomm(0, WORLD, int(RANK == 0))
    assert total(half) == half.size and bridge.allreduce(1) == bridge.remote_size
    assert "an inter-communicator" in WORLD.summary()
    bridge.Free()
    half.Free()


def test_a_loop_of_short_calls_lets_a_message_through():
    x, flag = np.full(1 << 20, RANK), np.zeros(1)
    request = WORLD.Isend(x, 1) if RANK == 0 else WORLD.Irecv(x, 0) if RANK == 1 else MPI.Request()
    while not flag:
        flag[0] = RANK == 1 and request.Test()
        WORLD.Allreduce(MPI.IN_PLACE, flag)
    request.Wait()
    assert RANK > 1 or not x.any()


def test_a_rank_in_a_barrier_serves_its_window():
    counter, one, seen = np.zeros(1, int), np.ones(1, int), np.zeros(1, int)
    window = MPI.Win.Create(counter, comm=WORLD)
    for _ in range(20 if RANK else 0):
        window.Lock(0)
        window.Fetch_and_op(one, seen, 0)
        window.Unlock(0)
    WORLD.Barrier()
    window.Free()
    assert counter == (0 if RANK else 20 * (SIZE - 1))
