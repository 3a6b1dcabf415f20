"""For rank tests that are ordinary mpi4py programs, so that plain mpi4py can vouch for what they expect.

They run on the drop-in under `ringcoll.run`, or with ACCELERATE=1. With neither they run on MPI:

    mpirun -n 2 python -m pytest --only-mpi tests/dropin/ranks/test_dropin_signals.py
"""

import os
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI

import ringcoll


@contextmanager
def served(parent):
    """A duplicate of `parent` that is set up, so that none of its calls is left to MPI for being an early one."""
    comm = ringcoll.accelerate(parent.Dup()) if os.environ.get("ACCELERATE") else parent.Dup()
    comm.Allreduce(MPI.IN_PLACE, np.zeros(1))
    assert not hasattr(comm, "stats") or comm.stats()["accelerated"]["Allreduce"]
    yield comm
    comm.Free()


def on_both(item):
    """The two ranks' items, in rank order. They travel in plain messages, whatever state the collectives are in."""
    rank = MPI.COMM_WORLD.rank
    other = MPI.COMM_WORLD.sendrecv(item, 1 - rank, source=1 - rank)
    return [other, item] if rank else [item, other]
