"""Ranks that disagree, stay away or leave. The odd one out is the last rank."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from mpi4py import MPI

import ringcoll
from ringcoll.runtime.team import mpi

pytestmark = pytest.mark.mpi(min_size=2)
SIZE = MPI.COMM_WORLD.size
ODD = MPI.COMM_WORLD.rank == SIZE - 1


def reducing(count, dtype=np.float32, op="sum", algorithm="auto"):
    return lambda comm: comm.all_reduce(np.ones(count, dtype), op, algorithm=algorithm)


@pytest.mark.parametrize(
    ("field", "usual", "odd", "usual_call", "odd_call"),
    [
        ("count", 409600, 409598, reducing(409600), reducing(409598)),
        ("count", 4096, 4095, reducing(4096, algorithm="ring"), reducing(4095, algorithm="ring")),
        ("count", 2, 1 << 24, reducing(2), reducing(1 << 24)),
        ("count", 0, 1, reducing(0), reducing(1)),
        ("type", "float32", "int32", reducing(9), reducing(9, np.int32)),
        ("operation", "sum", "max", reducing(9), reducing(9, op="max")),
        ("algorithm", "ring", "tree", reducing(9, algorithm="ring"), reducing(9, algorithm="tree")),
        ("collective", "all_reduce", "barrier", reducing(0), lambda comm: comm.barrier()),
    ],
)
def test_mismatch(transport, field, usual, odd, usual_call, odd_call):
    with ringcoll.Communicator(timeout=30) as comm:
        usual_call(comm)
        with pytest.raises(ringcoll.MismatchError) as caught:
            (odd_call if ODD else usual_call)(comm)
        lines = str(caught.value).splitlines()
        assert lines[0].endswith(f"call 2: ranks disagree on {field}"), lines
        assert lines[1].startswith(f"  {usual} on rank"), lines
        assert lines[2].startswith(f"  {odd} on rank {SIZE - 1} (host "), lines
        with pytest.raises(ringcoll.MismatchError, match="earlier failure"):
            usual_call(comm)


@pytest.mark.parametrize(
    ("field", "usual_call", "odd_call"),
    [
        ("root", lambda comm: comm.broadcast(np.ones(5), 0), lambda comm: comm.broadcast(np.ones(5), SIZE - 1)),
        ("root", lambda comm: comm.reduce(np.ones(5), root=SIZE - 1), lambda comm: comm.reduce(np.ones(5), root=0)),
        ("count", lambda comm: comm.broadcast(np.ones(5)), lambda comm: comm.broadcast(np.ones(4))),
        ("collective", lambda comm: comm.reduce(np.ones(5)), lambda comm: comm.broadcast(np.ones(5))),
    ],
)
def test_a_rank_that_only_sends_hears_of_a_mismatch_by_its_close(transport, field, usual_call, odd_call):
    comm = ringcoll.Communicator(timeout=30)
    with pytest.raises(ringcoll.MismatchError, match=f"call 1: ranks disagree on {field}"):
        (odd_call if ODD else usual_call)(comm)
        comm.close()
    comm.close()


def test_every_receiver_of_a_broadcast_hears_of_a_mismatch_in_that_call(transport):
    with ringcoll.Communicator(timeout=30) as comm, pytest.raises(ringcoll.MismatchError):
        comm.broadcast(np.ones(5 + ODD))
        assert comm.rank == 0
        comm.barrier()


def test_an_asynchronous_call_raises_in_wait(transport):
    with ringcoll.Communicator(timeout=30) as comm:
        first = comm.all_reduce(np.ones(5 + ODD), async_op=True)
        with pytest.raises(ringcoll.MismatchError):
            first.wait()
        assert first.is_completed()


def test_ranks_with_different_settings(transport):
    with pytest.raises(ringcoll.MismatchError, match="disagree on topology"):
        ringcoll.Communicator(topology=f"switch:{SIZE}" if ODD else None)


def test_a_missing_rank_is_named_after_one_warning(transport, everyones, capfd):
    everyones(None)
    with ringcoll.Communicator(timeout=1) as comm:
        comm.barrier()
        if ODD:
            time.sleep(2.5)
        with pytest.raises(ringcoll.CollectiveTimeout, match=rf"all_reduce call 2 .* for rank {SIZE - 1} \(host"):
            comm.all_reduce(np.ones(3))
            comm.barrier()  # the late rank may find all its messages there, and hear the news a call later
    assert sum(everyones(capfd.readouterr().err.count("has waited"))) == 1


def test_a_rank_stopped_in_mid_call_is_named_after_one_warning(transport, everyones, capfd):
    """Rank 0 is the one, as it would otherwise be the rank that warns."""
    pid, x = everyones(os.getpid())[0], np.ones(1 << 21)
    alike = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank > 0)
    with ringcoll.Communicator(timeout=1) as comm:
        comm.all_reduce(x, "max")
        if ODD:
            time.sleep(0.2)
            os.kill(pid, signal.SIGSTOP)
        with pytest.raises(ringcoll.CollectiveTimeout, match=r"call 2 .* for rank 0 \(host.*\n  rank 0: is stopped"):
            comm.all_reduce(x, "max")
        mpi.all_gather(alike, None, 30)  # rank 0 stays stopped until all the others have their error
        alike.Free()
        if ODD:
            os.kill(pid, signal.SIGCONT)
        with pytest.raises(ringcoll.CollectiveTimeout, match="earlier failure"):
            comm.barrier()
    assert sum(everyones(capfd.readouterr().err.count("has waited"))) == 1


def test_each_rank_that_waits_in_the_constructor_names_itself(everyones, capfd):
    parent = MPI.COMM_WORLD.Dup()
    if not ODD:
        with pytest.raises(ringcoll.CollectiveTimeout, match=rf"Communicator\(\) .* on rank {parent.rank} of {SIZE}"):
            ringcoll.Communicator(parent, timeout=0.2)
    assert everyones(f"warning: rank {parent.rank} of" in capfd.readouterr().err) == [True] * (SIZE - 1) + [False]
    if ODD:
        parent.Idup()[1].Wait()  # so that MPI ends with nothing pending
    everyones(None)


def test_a_slow_rank_is_waited_for_without_spinning(comm):
    comm.barrier()
    used = time.process_time()
    if ODD:
        time.sleep(1)
    assert comm.all_reduce(np.ones(1))[0] == SIZE
    assert time.process_time() - used < 0.5


def test_a_rank_that_raises(transport):
    expected = (KeyError, "lost") if ODD else (ringcoll.PeerFailure, rf"rank {SIZE - 1} \(host .*KeyError\('lost'\)")
    with pytest.raises(expected[0], match=expected[1]), ringcoll.Communicator(timeout=30) as comm:
        comm.barrier()
        if ODD:
            raise KeyError("lost")
        comm.all_reduce(np.ones(500_000))


def test_a_rank_that_raises_does_not_wait_for_its_asynchronous_call(transport, everyones):
    with ringcoll.Communicator(timeout=30) as comm:
        if ODD:
            with pytest.raises(KeyError), comm:
                handle = comm.all_reduce(np.ones(3), async_op=True)
                time.sleep(0.1)
                raise KeyError("lost")
            with pytest.raises(ringcoll.PeerFailure, match="lost"):
                handle.wait()
        everyones(None)


def test_a_rank_that_closes(transport):
    with ringcoll.Communicator(timeout=30) as comm:
        if not ODD:
            with pytest.raises(ringcoll.PeerFailure, match=rf"barrier call 1: rank {SIZE - 1} .* closed"):
                comm.barrier()


def test_a_second_thread_is_refused(comm, everyones):
    x = np.ones(1)
    first = threading.Thread(target=comm.all_reduce, args=(x,))
    if not ODD:
        first.start()
        while not comm._engine.client.caller:
            time.sleep(0.001)
        for call in (comm.barrier, comm.close):
            with pytest.raises(ringcoll.RingcollError, match="another thread"):
                call()
    everyones(None)
    if ODD:
        first.start()
    first.join()
    assert x[0] == SIZE


def test_the_users_wildcard_receive_outlives_our_calls_and_notices(transport):
    world, letter = MPI.COMM_WORLD, np.zeros(1, np.int64)
    request = world.Irecv(letter, MPI.ANY_SOURCE, MPI.ANY_TAG)
    with ringcoll.Communicator(timeout=30) as comm:
        assert comm.all_reduce(np.ones(100_000))[-1] == SIZE
        with pytest.raises(ringcoll.MismatchError):
            comm.all_reduce(np.ones(1 + ODD))
    world.Send(np.array([world.rank + 1]), (world.rank + 1) % SIZE)
    request.Wait()
    assert letter[0] == (world.rank - 1) % SIZE + 1
