"""Nonblocking collectives, whose requests must pass for MPI's own."""

import time

import numpy as np
import pytest
from mpi4py import MPI

import ringcoll

WORLD, Request = MPI.COMM_WORLD, MPI.Request
RANK, SIZE = WORLD.rank, WORLD.size


def until(is_done):
    while not is_done():
        pass


def singly(finish):
    return lambda requests: [finish(request) for request in reversed(requests)]


def repeatedly(step):
    return lambda requests: until(lambda: (step(requests), not any(requests))[1])


WAYS = {
    "Wait": singly(lambda request: request.Wait()),
    "Wait, named before accelerate": singly(Request.Wait),
    "Wait(status)": singly(lambda request: request.Wait(status=MPI.Status())),
    "wait": singly(Request.wait),
    "Test": singly(lambda request: until(request.Test)),
    "test": singly(lambda request: until(lambda: request.test()[0])),
    "Get_status": singly(lambda request: (until(request.Get_status), request.Wait())),
    "Waitall(statuses)": lambda requests: Request.Waitall(tuple(requests), []),
    "Waitall(requests=)": lambda requests: Request.Waitall(requests=requests),
    "Waitany(requests=)": repeatedly(lambda requests: Request.Waitany(requests=requests)),
}
WAYS |= {
    name: repeatedly(lambda requests, name=name: getattr(Request, name)(requests))
    for verb in ("Wait", "Test", "wait", "test")
    for name in (f"{verb}all", f"{verb}any", f"{verb}some")
}


@pytest.mark.parametrize("count", [3, 100_000])
@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_finish(near, way, count):
    x, y, z, word = np.ones(count), np.full(count, RANK), np.ones(1), np.full(1, -1)
    before = near.stats()["accelerated"].get("Iallreduce", 0)
    requests = [
        near.Irecv(word, (RANK - 1) % SIZE),
        near.Iallreduce(MPI.IN_PLACE, x),
        WORLD.Iallreduce(MPI.IN_PLACE, z),
        Request(),
        near.Ibcast(y, SIZE - 1),
        near.Isend(np.full(1, RANK), (RANK + 1) % SIZE),
    ]
    assert {type(request) for request in requests} == {Request}
    WAYS[way](requests)
    assert not any(requests) and near.stats()["accelerated"]["Iallreduce"] == before + 1
    assert (x == SIZE).all() and (y == SIZE - 1).all() and z == SIZE and word == (RANK - 1) % SIZE


def test_every_collective_at_once(fast):
    counts, starts, types = [2] * SIZE, [16 * peer for peer in range(SIZE)], [MPI.LONG] * SIZE
    forms = {
        "Iallreduce": lambda x, out: (x, out),
        "Ireduce": lambda x, out: (x, out, MPI.MAX, SIZE - 1),
        "Iscan": lambda x, out: (x, out),
        "Iexscan": lambda x, out: (x, out if RANK else x.copy()),
        "Ireduce_scatter_block": lambda x, out: (x, out[:2]),
        "Ireduce_scatter": lambda x, out: (x, out[:2], counts),
        "Ibcast": lambda x, out: (out if RANK else x,),
        "Ibarrier": lambda x, out: (),
        "Iallgather": lambda x, out: (x[:2], out),
        "Iallgatherv": lambda x, out: (x[:2], [out, counts]),
        "Igather": lambda x, out: (x[:2], out),
        "Igatherv": lambda x, out: (x[:2], [out, counts]),
        "Iscatter": lambda x, out: (x, out[:2]),
        "Iscatterv": lambda x, out: ([x, counts], out[:2]),
        "Ialltoall": lambda x, out: (x, out),
        "Ialltoallv": lambda x, out: ([x, counts], [out, counts]),
        "Ialltoallw": lambda x, out: ([x, counts, starts, types], [out, counts, starts, types]),
    }
    results = np.zeros((2, len(forms), 2 * SIZE), int)
    for comm, outs in zip((fast, WORLD), results):
        x = np.arange(2 * SIZE) + 10 * RANK
        requests = [getattr(comm, name)(*form(x, out)) for (name, form), out in zip(forms.items(), outs)]
        comm.Barrier()
        Request.Waitall(requests[::-1])
    assert np.array_equal(*results) and set(forms) <= set(fast.stats()["accelerated"])


def test_a_call_moves_on_while_its_rank_is_in_mpi(near):
    x = np.ones(100_000)
    request = near.Iallreduce(MPI.IN_PLACE, x)
    if RANK == 0:
        near.recv(source=1)
    request.Wait()
    if RANK == 1:
        near.send(None, 0)
    assert (x == SIZE).all()


def test_waitany_returns_a_message_before_a_collective_that_cannot_end(near):
    if RANK == 0:
        requests = [near.Ibarrier(), near.irecv(source=1)]
        assert Request.Waitany(requests) == 1 and not requests[0].Test()
        near.send(None, 1)
        requests[0].Wait()
        return
    if RANK == 1:
        near.send(None, 0)
        near.recv(source=0)
    assert near.Ibarrier().Wait() is True


def test_a_termination_loop(near):
    """Synchronous sends and then a nonblocking barrier: when that ends, every message has arrived."""
    sends, barrier, arrived = [near.issend(RANK, peer, 7) for peer in range(SIZE)], None, []
    while barrier is None or not barrier.Test():
        if near.Iprobe(tag=7):
            arrived.append(near.recv(tag=7))
        if barrier is None and Request.Testall(sends):
            barrier = near.Ibarrier()
    assert sorted(arrived) == list(range(SIZE))


def test_a_call_outlives_its_arguments_and_its_communicator():
    comm, spaced = ringcoll.accelerate(WORLD.Dup()), MPI.LONG.Create_resized(0, 16).Commit()
    out = np.zeros(2 * SIZE, int)
    request = comm.Iallgather(np.full(1, RANK + 1), [out, 1, spaced])
    spaced.Free()
    comm.Free()
    request.Wait()
    assert out[::2].tolist() == list(range(1, SIZE + 1)) and not out[1::2].any()


def test_a_persistent_call_among_accelerated_ones(near):
    x, y = np.ones(1), np.ones(1)
    persistent = near.Allreduce_init(MPI.IN_PLACE, x)
    for _ in range(3):
        persistent.Start()
        MPI.Prequest.Waitall([near.Iallreduce(MPI.IN_PLACE, y), persistent])
    assert x == y == SIZE**3 and near.stats()["fell_through"]["Allreduce_init"] == 1
    persistent.Free()


@pytest.mark.mpi(min_size=2)
def test_each_failure_is_raised_and_no_message_is_lost_to_one():
    comms = [ringcoll.accelerate(WORLD.Dup()) for _ in range(2)]
    requests = [comm.Iallreduce(MPI.IN_PLACE, np.ones(1 + (RANK == 0))) for comm in comms]
    message, sent = WORLD.irecv(source=RANK), WORLD.isend("kept", RANK)
    failures, deadline = 0, time.monotonic() + 30
    while failures < 2 and time.monotonic() < deadline:
        try:
            MPI.Request.Testall(requests)
        except ringcoll.MismatchError:
            failures += 1
    assert failures == 2 and message.wait() == "kept"
    MPI.Request.Waitall([sent, *requests])
    for comm in comms:
        comm.Free()


def test_ranks_may_first_use_a_nonblocking_duplicate_through_different_objects(near):
    twin, request = near.Idup()
    request.Wait()
    x = np.ones(1)
    (MPI.Intracomm(twin) if RANK % 2 else twin).Allreduce(MPI.IN_PLACE, x)
    assert x[0] == SIZE
    twin.Free()


@pytest.mark.skipif(MPI.get_vendor()[0] == "Open MPI", reason="it crashes on this call")
def test_no_buffer_with_counts_is_left_for_mpi_to_refuse(near):
    with pytest.raises((MPI.Exception, ValueError)):
        near.Allgatherv(np.ones(2), [None, [2] * SIZE, range(0, 2 * SIZE, 2), MPI.DOUBLE])
