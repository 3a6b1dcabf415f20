"""Whole programs whose own arrays are moved into shared memory."""

from pathlib import Path

import pytest
from launch import mpirun, succeeded

PROGRAM = Path(__file__).with_name("reused_arrays.py")


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_form_of_call_gives_what_mpi_gives(ranks):
    done = mpirun(ranks, "-m", "ringcoll.run", PROGRAM)
    assert succeeded(done).splitlines() == succeeded(mpirun(ranks, PROGRAM)).splitlines()
    shared = {line.split()[0] for line in done.stderr.splitlines() if line.endswith(" shared")}
    assert shared == {line.split()[0] for line in done.stdout.splitlines()}


BITS = """
import hashlib, os, resource, sys, numpy as np
from mpi4py import MPI
rank = MPI.COMM_WORLD.rank
os.environ["RINGCOLL_SHARE_ARRAYS"] = sys.argv[1][rank].replace("L", "1")
if sys.argv[1][rank] == "L":
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, 1 << 30))
import ringcoll
from reused_arrays import has_shared_pages
comm, digest, chance = ringcoll.Communicator(), hashlib.sha1(), np.random.default_rng(rank)
for x in (np.empty(length, np.float32) for length in (20_001, 700_001)):
    for _ in range(8):
        x[:] = chance.normal(size=len(x))
        digest.update(comm.all_reduce(x))
digests, shares = zip(*MPI.COMM_WORLD.allgather((digest.hexdigest(), int(has_shared_pages(x)))))
if rank == 0:
    print(*set(digests), "".join(map(str, shares)))
"""


def test_no_bit_depends_on_which_ranks_share():
    """A rank marked L has a limit on the size of files, which refuses it a heap."""
    outcomes = [
        succeeded(mpirun(3, "-c", BITS, switches, PYTHONPATH=PROGRAM.parent)).split()
        for switches in ("111", "010", "000", "1L1")
    ]
    assert outcomes == [[outcomes[0][0], shares] for shares in ("111", "010", "000", "000")]


MANY = """
import numpy as np, ringcoll
comm, arrays = ringcoll.Communicator(), [np.zeros(4200) for _ in range(5000)]
for x in arrays:
    for _ in range(12):
        comm.all_reduce(x)
moved = sum("memfd:ringcoll" in line for line in open("/proc/self/maps"))
assert 4096 <= moved < 4200, moved
"""


def test_many_arrays_do_not_use_up_the_mappings_of_a_process():
    succeeded(mpirun(2, "-c", MANY))
