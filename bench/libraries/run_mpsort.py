"""Sorts and permutes distributed arrays with MP-sort, which makes collectives from both Python and C."""

import mpsort
import numpy as np
from mpi4py import MPI
from outcome import record

ITEMS, ROUNDS = 2000, 300
world = MPI.COMM_WORLD


def loop() -> np.ndarray:
    chance, results = np.random.default_rng(world.rank), []
    backwards = ITEMS * (world.size - world.rank) - 1 - np.arange(ITEMS, dtype=np.int32)
    for _ in range(ROUNDS):
        keys = chance.integers(0, 1 << 40, ITEMS)
        mpsort.sort(keys, comm=world)
        results.append(mpsort.permute(keys.astype(np.float32), backwards, world))
    return np.array(results)


record(loop)
