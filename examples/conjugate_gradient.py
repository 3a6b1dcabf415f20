"""Solves a 2-D Poisson problem by conjugate gradients, with the grid's rows divided among the ranks.

mpirun -n 4 python examples/conjugate_gradient.py [points a side]
"""

import sys

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD


def dot(a, b):
    total = np.array(np.sum(a * b))
    comm.Allreduce(MPI.IN_PLACE, total, op=MPI.SUM)
    return float(total)


def laplacian(u):
    """The five-point stencil, with zero on the boundary."""
    above = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
    below = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL
    halo = np.zeros((u.shape[0] + 2, u.shape[1] + 2))
    halo[1:-1, 1:-1] = u
    comm.Sendrecv(halo[1], above, recvbuf=halo[-1], source=below)
    comm.Sendrecv(halo[-2], below, recvbuf=halo[0], source=above)
    return 4 * u - halo[:-2, 1:-1] - halo[2:, 1:-1] - halo[1:-1, :-2] - halo[1:-1, 2:]


def solve(b, tolerance=1e-10):
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    error = start = dot(residual, residual)
    iterations = 0
    while error > tolerance**2 * start:
        image = laplacian(direction)
        step = error / dot(direction, image)
        x += step * direction
        residual -= step * image
        error, previous = dot(residual, residual), error
        direction = residual + error / previous * direction
        iterations += 1
    return x, iterations


def main():
    side = int(sys.argv[1]) if len(sys.argv) > 1 else 64
    if side < comm.size:
        sys.exit(f"{comm.size} ranks need at least {comm.size} points a side")
    load = np.random.default_rng(0).random((side, side)) if comm.rank == 0 else np.empty((side, side))
    comm.Bcast(load, root=0)
    parts = np.array_split(load / (side + 1) ** 2, comm.size)

    start = MPI.Wtime()
    own, iterations = solve(parts[comm.rank])
    seconds = comm.reduce(MPI.Wtime() - start, op=MPI.MAX)

    solution = np.empty((side, side))
    comm.Allgatherv([own, MPI.DOUBLE], [solution, [part.size for part in parts], MPI.DOUBLE])
    if comm.rank == 0:
        print(f"{iterations} iterations in {seconds:.3f} s")
        print(f"norm of the solution: {np.linalg.norm(solution):.15e}")


if __name__ == "__main__":
    main()
