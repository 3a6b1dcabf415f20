"""Ordinary arrays whose pages have been moved into shared memory behave as any others do."""

import ctypes
import os
import pickle
import threading

import numpy as np
import pytest
from mpi4py import MPI
from oracle import assert_equal, input_and_result, inputs
from pages import heap_bytes, is_shared

import ringcoll
from ringcoll.algorithms.catalogue import applicable


@pytest.fixture(scope="module")
def comm():
    with ringcoll.Communicator() as communicator:
        yield communicator


def moved(comm, array):
    """Collective."""
    for _ in range(200):
        comm.all_reduce(array, op="max")
        if MPI.COMM_WORLD.allreduce(is_shared(array), MPI.LAND):
            return array
    raise AssertionError("the array's pages were never moved")


@pytest.mark.parametrize("collective", ["all_reduce", "reduce", "reduce_scatter", "all_gather", "all_to_all"])
def test_every_algorithm_where_the_ranks_differ_in_what_they_share(comm, collective):
    arrays = inputs(comm.size, (comm.size * 40_009,), "float32")
    given, expected = input_and_result(collective, arrays, comm.rank)
    room = moved(comm, np.zeros_like(given))
    for turn, algorithm in enumerate(applicable(collective, comm.topology) * 2):
        x = room if (comm.rank + turn) % 3 else np.empty_like(given)
        x[:] = given
        result = getattr(comm, collective)(x, algorithm=algorithm)
        kept = None if result is None else result.copy()
        x[:] = 99  # a peer that was still reading would now go wrong
        if kept is not None:
            assert_equal(kept, expected, algorithm)


def test_no_staging_copy_is_made():
    with ringcoll.Communicator() as comm:
        x = moved(comm, np.zeros(300_001, np.int32))
        x[:] = 0x01010101
        comm.all_reduce(x, algorithm="direct")
        assert (x == 0x01010101 * comm.size).all()
        staging = np.frombuffer(bytes(comm._engine.memory.mapping), np.int32)
        assert np.count_nonzero((staging == 0x01010101) | (staging == x[0])) < 100


def test_pending_calls_on_one_array_run_in_order(comm):
    x = np.ones(50_021, np.uint64)
    for _ in range(3):
        for request in [comm.all_reduce(x, async_op=True) for _ in range(6)]:
            request.wait()
        assert (x == comm.size**6).all()
        x[:] = 1


def test_temporaries_come_to_be_shared_and_zeros_stay_zeros(comm):
    ramp, shares = np.arange(40_009.0), []
    for step in range(60):
        total = comm.all_reduce(ramp + step)
        assert_equal(total, (ramp + step) * comm.size)
        shares.append(is_shared(total))
        assert not np.zeros(len(ramp)).any()
    assert all(shares[-10:])


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_has_its_own_copy(comm):
    x = moved(comm, np.full(60_013, 5))
    heard, told = os.pipe()
    if not (child := os.fork()):
        os.read(heard, 1)
        is_as_it_was = (x == 5).all() and not is_shared(x)
        x[:] = 7
        del x
        os._exit(0 if is_as_it_was else 1)
    x[:] = 6
    os.write(told, b".")
    assert os.waitpid(child, 0)[1] == 0
    os.close(heard), os.close(told)
    assert is_shared(x)
    assert (comm.all_reduce(x) == 6 * comm.size).all()


def test_another_thread_may_write_beside_the_buffer(comm):
    for length in (45_001, 45_002, 45_003):
        whole, done, rounds = np.zeros(length, np.int64), threading.Event(), []

        def count(whole=whole, done=done, rounds=rounds):
            while not done.is_set():
                whole[:700] += 1
                whole[-700:] += 1
                rounds.append(1)

        (thread := threading.Thread(target=count)).start()
        moved(comm, whole[700:-700])
        for _ in range(5):
            comm.all_reduce(whole[700:-700])
        done.set()
        thread.join()
        assert (whole[:700] == len(rounds)).all() and (whole[-700:] == len(rounds)).all()


@pytest.mark.parametrize("length", [10, 200_000])
def test_resizing_keeps_the_values(comm, length):
    x = moved(comm, np.arange(70_001 + length))
    kept = min(len(x), length)
    x.resize(length if length < 100 else len(x) + length, refcheck=False)
    assert_equal(x[:kept], np.arange(kept))
    assert not x[70_001 + length :].any()
    assert_equal(comm.all_reduce(x)[:kept], np.arange(kept) * comm.size)


def test_pickling_and_mpis_own_calls(comm):
    x = moved(comm, np.arange(80_021))
    assert_equal(pickle.loads(pickle.dumps(x, 5)), np.arange(len(x)))
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, x)
    assert_equal(comm.all_reduce(x), np.arange(len(x)) * comm.size**2)
    x.__setstate__(np.arange(9).__reduce__()[2])
    assert_equal(x, np.arange(9))


def test_a_memory_map_stays_on_its_file(comm, tmp_path):
    x = np.memmap(tmp_path / f"{comm.rank}", np.int64, "w+", shape=50_000)
    for _ in range(10):
        x[:] = 1
        comm.all_reduce(x)
    assert (np.fromfile(x.filename, np.int64) == comm.size).all()


def test_freed_memory_goes_back_to_the_system(comm):
    before = heap_bytes()
    x = moved(comm, np.ones(2_000_003))
    assert heap_bytes() >= before + x.nbytes - 8192
    del x
    assert heap_bytes() <= before


def test_after_a_failed_call_the_array_is_private_and_whole():
    with ringcoll.Communicator() as comm:
        x = moved(comm, np.arange(90_001))
        with pytest.raises(ringcoll.MismatchError):
            comm.all_reduce(x, op="max" if comm.rank else "min")
        assert_equal(x, np.arange(len(x)))
        assert not is_shared(x)


def test_locked_pages_stay_where_they_are(comm):
    x, libc = np.ones(33_333), ctypes.CDLL(None)
    if not MPI.COMM_WORLD.allreduce(libc.mlock(ctypes.c_void_p(x.ctypes.data), 4096) == 0, MPI.LAND):
        pytest.skip("this process may not lock memory")
    for _ in range(10):
        comm.all_reduce(x, op="max")
    libc.munlockall()
    assert not is_shared(x)
