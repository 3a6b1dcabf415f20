"""Ends a job under ULFM, and prints on each rank whether MPI_Finalize is going to wait for the launcher.

That wait hangs only now and then, so the end of one job would prove little.
"""

import atexit
import ctypes
import os
import signal
import sys
from contextlib import suppress

from mpi4py import MPI


@atexit.register  # before ringcoll's handler, so it runs after it
def report():
    skips = ctypes.c_bool.in_dll(ctypes.CDLL(MPI.__file__), "ompi_async_mpi_finalize").value
    os.write(1, b"skips\n" if skips else b"waits\n")


def main(case):
    import ringcoll

    world = MPI.COMM_WORLD
    pair = ringcoll.Communicator().split(world.rank // 2)
    pair.barrier()
    if case == "death":
        if world.rank == 3:
            world.recv(source=0)
            os.kill(os.getpid(), signal.SIGKILL)
        if world.rank == 0:
            world.send(None, 3)
        with suppress(ringcoll.PeerFailure):
            pair.barrier()
        if world.rank < 2:  # their communicator is whole, so only MPI can tell them
            with suppress(MPI.Exception):
                world.recv(source=3)


main(sys.argv[1])
