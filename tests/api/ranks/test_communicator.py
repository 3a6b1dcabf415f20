import time

import numpy as np
import pytest
from api.ranks.matrix import algorithms, every_algorithm
from launch import pretend_host
from mpi4py import MPI
from oracle import assert_equal, inputs, reduced

import ringcoll


def sent_by(comm, algorithm, x):
    before = comm.stats()["bytes_to"]
    comm.all_reduce(x, algorithm=algorithm)
    after = comm.stats()
    assert after["algorithm"] == algorithm
    return {peer: size - before[peer] for peer, size in after["bytes_to"].items() if size != before[peer]}


@pytest.mark.mpi(min_size=3)
def test_each_algorithm_has_its_own_traffic(comm):
    n, r = comm.size, comm.rank
    x = np.zeros(2 * n * 20_000, np.float32)
    left, right, share = (r - 1) % n, (r + 1) % n, x.nbytes // n
    others = [peer for peer in range(n) if peer != r]
    assert sent_by(comm, "ring", x) == {right: 2 * (n - 1) * share}
    assert sent_by(comm, "ibing", x) == {left: (n - 1) * share, right: (n - 1) * share}
    assert sent_by(comm, "dual_ring", x) == {left: (n - 1) * share, right: (n - 1) * share}
    assert sent_by(comm, "direct", x) == dict.fromkeys(others, 2 * share)
    assert sent_by(comm, "one_shot", x) == dict.fromkeys(others, x.nbytes)
    halving = sent_by(comm, "halving", x)
    assert sum(halving.values()) == 2 * (n - 1) * share
    assert all(((peer - r) % n).bit_count() == 1 or ((r - peer) % n).bit_count() == 1 for peer in halving)
    assert sum(sent_by(comm, "tree", x).values()) <= 2 * x.nbytes


@pytest.mark.mpi(min_size=3)
def test_hierarchy_on_unequal_domains(transport, everyones):
    size = MPI.COMM_WORLD.size
    sizes = [6, 5, 3, 2] if size == 16 else [size - size // 3, size // 3]
    domain = np.repeat(range(len(sizes)), sizes)
    with ringcoll.Communicator(topology="hbd:" + "+".join(map(str, sizes))) as comm:
        arrays = inputs(size, 14_400)
        x = arrays[comm.rank].copy()
        sent = sent_by(comm, "hierarchical", x)
        assert_equal(x, reduced(arrays))
        crossing = sum(count for peer, count in sent.items() if domain[peer] != domain[comm.rank])
        assert sum(everyones(crossing)) == 2 * (len(sizes) - 1) * x.nbytes


@pytest.mark.mpi(min_size=3)
@pytest.mark.parametrize("host_of", [lambda rank: rank % 2, lambda rank: min(rank // 2, 2)], ids=["turns", "pairs"])
@every_algorithm("all_reduce")
def test_shared_memory_and_mpi_in_one_schedule(monkeypatch, algorithm, host_of):
    rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    monkeypatch.setenv("RINGCOLL_TRANSPORT", "auto")
    pretend_host(monkeypatch, f"node{host_of(rank)}")
    with ringcoll.Communicator() as comm:
        assert comm.stats()["machine"]["hosts"] > 1
        for count, dtype in ((5, np.int64), (100_003, np.float16)):
            arrays = inputs(size, count, dtype)
            assert_equal(comm.all_reduce(arrays[rank].copy(), algorithm=algorithm), reduced(arrays))


def test_changing_sizes_schedules_and_skew(comm):
    common, own = np.random.default_rng(1), np.random.default_rng(comm.rank)
    ramp, names = np.arange(1 << 18), algorithms("all_reduce")
    if comm.size > 5:  # every rank proves each algorithm, at a cost that grows with the square of their number
        names = common.permutation(names)[:4]
    for call in range(1500 // comm.size):
        count, algorithm = int(2 ** common.uniform(0, 18)), str(common.choice(names))
        if own.random() < 0.02:
            time.sleep(0.003)
        result = comm.all_reduce(ramp[:count] + call * comm.rank, algorithm=algorithm)
        assert_equal(result, ramp[:count] * comm.size + call * sum(range(comm.size)), algorithm)


def test_barrier_waits_for_the_last_rank(comm, everyones):
    if comm.rank == comm.size - 1:
        time.sleep(0.2)
    arrived = time.monotonic()
    comm.barrier()
    left = time.monotonic()
    assert left >= max(everyones(arrived))


@pytest.mark.mpi(min_size=2)
def test_the_users_own_messages_progress_and_never_match_ours(comm):
    world, letter = MPI.COMM_WORLD, np.full(1 << 20, comm.rank, np.int32)
    request = world.Isend(letter, 1) if comm.rank == 0 else MPI.REQUEST_NULL
    if comm.rank == 1:
        world.Recv(letter)  # needs rank 0, which by then waits for this rank inside ringcoll
        assert not letter.any()
    assert comm.all_reduce(np.ones(1))[0] == comm.size
    request.Wait()


def test_sub_communicator_and_close(transport):
    half = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank % 2)
    comm = ringcoll.Communicator(half)
    assert (comm.rank, comm.size) == (half.rank, half.size)
    half.Free()
    x = np.ones(3)
    assert comm.all_reduce(x)[0] == comm.size
    comm.close()
    comm.close()
    assert comm.stats()["algorithm"]
    with pytest.raises(ringcoll.RingcollError, match="closed"):
        comm.all_reduce(x)


def test_bad_settings(monkeypatch):
    with pytest.raises(ringcoll.TopologyError, match="has 99 ranks"):
        ringcoll.Communicator(topology="switch:99")
    with pytest.raises(ValueError, match="timeout"):
        ringcoll.Communicator(timeout=0)
    with pytest.raises(TypeError, match="mpi_comm"):
        ringcoll.Communicator(MPI.COMM_NULL)
    monkeypatch.setenv("RINGCOLL_TRANSPORT", "pigeon")
    with pytest.raises(ValueError, match="RINGCOLL_TRANSPORT"):
        ringcoll.Communicator()


def test_the_variable_sets_the_default_algorithm(monkeypatch):
    monkeypatch.setenv("RINGCOLL_ALGORITHM", "tree")
    with ringcoll.Communicator() as comm:
        comm.all_reduce(np.ones(3))
        assert comm.stats()["algorithm"] == "tree"
        comm.all_reduce(np.ones(3), algorithm="ring")
        assert comm.stats()["algorithm"] == "ring"
