"""The heat equation by implicit steps. PETSc's own collectives are made in C; the program checks each step's change."""

import numpy as np
from mpi4py import MPI
from outcome import record
from petsc4py import PETSc

POINTS, STEPS = 2000, 4000
world = MPI.COMM_WORLD

u = PETSc.Vec().createMPI(POINTS, comm=world)
first, end = u.getOwnershipRange()
u.array[:] = np.sin(np.arange(first, end) / 50)
matrix = PETSc.Mat().createAIJ((u.getSizes(), u.getSizes()), nnz=3, comm=world)
for row in range(first, end):
    matrix.setValue(row, row, 3.0)
    for column in {max(row - 1, 0), min(row + 1, POINTS - 1)} - {row}:
        matrix.setValue(row, column, -1.0)
matrix.assemble()
solver = PETSc.KSP().create(world)
solver.setOperators(matrix)
solver.setType("cg")


def loop() -> np.ndarray:
    before, changes, comm = u.duplicate(), [], u.getComm().tompi4py()
    for _ in range(STEPS):
        u.copy(before)
        solver.solve(before, u)
        changes.append(comm.allreduce(float(np.abs(u.array_r - before.array_r).max()), MPI.MAX))
    return np.concatenate([u.array_r, changes])


record(loop)
