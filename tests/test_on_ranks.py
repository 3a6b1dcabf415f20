"""Launches the tests of the `ranks/` folders, many to a launch."""

import pytest
from launch import mpirun, on_ranks, succeeded

ALL_REDUCE = ["test_values.py", "test_shapes.py", "test_communicator.py"]
THE_REST = ["test_blocks.py", "test_rooted.py", "test_async.py", "test_repeats.py"]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 5, 8, 16])
def test_collectives(ranks):
    """On more than 5 ranks, the fabric and cluster tests run the rest."""
    on_ranks(ranks, *ALL_REDUCE, *(THE_REST if ranks < 8 else []), seconds=600)


@pytest.mark.parametrize("ranks", [2, 5])
def test_shared_arrays(ranks):
    on_ranks(ranks, "test_shared_arrays.py")


def test_disagreement():
    """`runtime/failure/` runs these on 4 ranks too."""
    on_ranks(2, "test_disagreement.py")


def test_fabrics():
    on_ranks(8, "test_fabrics.py", "test_regroup.py")


def test_a_ring_round_a_dead_node():
    on_ranks(14, "test_khop.py")


HUGE = """
import os, resource, numpy as np, ringcoll
x = np.empty(2**31 + 11, np.uint8)
for os.environ["RINGCOLL_TRANSPORT"] in ("auto", "mpi"):
    with ringcoll.Communicator() as comm:
        x[:], x[-1] = comm.rank + 1, 7
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        comm.all_reduce(x)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 32 << 10
        assert x[:-1].min() == x[:-1].max() == 3 and x[-1] == 14
"""


def test_more_than_two_billion_elements():
    succeeded(mpirun(2, "-c", HUGE))


THREADS = """
import sys, numpy as np, ringcoll, ringcoll.communicator
from concurrent.futures import ThreadPoolExecutor
from mpi4py import MPI
from ringcoll.kernels import cache
def use(comm):
    fast, y = ringcoll.accelerate(comm), np.zeros(1)
    for _ in range(100):
        fast.Allreduce(np.ones(1), y)
    return y[0]
sys.setswitchinterval(1e-5)
print(*ThreadPoolExecutor(6).map(use, [MPI.COMM_SELF.Dup() for _ in range(6)]), cache._engine.cache_info().misses)
"""


def test_threads_that_make_their_first_communicators_at_once():
    assert succeeded(mpirun(1, "-c", THREADS)).split() == ["1.0"] * 6 + ["1"]
