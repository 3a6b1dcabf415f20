"""How a driver hands its result and its time to `bench/libraries.py`."""

import sys
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI


def record(loop: Callable[[], np.ndarray]) -> None:
    """Each rank writes a file into the folder that is the program's argument."""
    MPI.COMM_WORLD.Barrier()
    start = time.perf_counter()
    result = loop()
    np.savez(f"{sys.argv[1]}/{MPI.COMM_WORLD.rank}", seconds=time.perf_counter() - start, result=result)
