"""Least squares with a block-diagonal operator, by PyLops-MPI's conjugate gradients."""

import numpy as np
import pylops
import pylops_mpi
from mpi4py import MPI
from outcome import record

ROWS, SOLVES, ITERATIONS = 100, 40, 25
world = MPI.COMM_WORLD

chance = np.random.default_rng(world.rank)
operator = pylops_mpi.MPIBlockDiag([pylops.MatrixMult(chance.random((ROWS, ROWS)) + 10 * np.eye(ROWS))])
data, guess = (pylops_mpi.DistributedArray(ROWS * world.size) for _ in range(2))


def loop() -> np.ndarray:
    solutions = []
    for _ in range(SOLVES):
        data[:], guess[:] = chance.random(ROWS), 0
        solutions.append(pylops_mpi.cgls(operator, data, guess, niter=ITERATIONS, tol=0)[0].asarray())
    return np.array(solutions)


record(loop)
