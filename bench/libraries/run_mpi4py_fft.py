"""Diffusion by forward and backward three-dimensional FFTs, each of which transposes with `Alltoallw`."""

import numpy as np
from mpi4py import MPI
from mpi4py_fft import PFFT, newDistArray
from outcome import record

SHAPE, STEPS = (32, 32, 32), 1500

# A measured plan depends on timing, and so would the last bits of the result.
fft = PFFT(MPI.COMM_WORLD, SHAPE, dtype=complex, planner_effort="FFTW_ESTIMATE")
u = newDistArray(fft, False)
u[:] = np.random.default_rng(MPI.COMM_WORLD.rank).random(u.shape)
damping = np.exp(-1e-6 * sum(np.square(axis) for axis in np.ogrid[fft.local_slice(True)]))


def loop() -> np.ndarray:
    for _ in range(STEPS):
        fft.backward(fft.forward(u) * damping, u)
    return np.asarray(u)


record(loop)
