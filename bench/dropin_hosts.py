"""mpi4py's nonblocking and object collectives between hosts, through the drop-in and on MPI in turns.

ringcoll cluster --hostfile hostfiles/4x4.txt --rate 1Gbit/s -- python bench/dropin_hosts.py
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from mpi4py import MPI

import ringcoll

WORLD, ROUNDS, ROUND_SECONDS = MPI.COMM_WORLD, 5, 0.05


def cases(comm: MPI.Intracomm, size: int) -> dict[str, Callable[[], object]]:
    whole, out = np.zeros((2, max(size // 8 // comm.size, 1) * comm.size))
    block = whole[: len(whole) // comm.size]
    return {
        "Iallreduce": lambda: comm.Iallreduce(whole, out).Wait(),
        "Ibcast": lambda: comm.Ibcast(whole).Wait(),
        "Iallgather": lambda: comm.Iallgather(block, out).Wait(),
        "Ialltoall": lambda: comm.Ialltoall(whole, out).Wait(),
        "Ibarrier": lambda: comm.Ibarrier().Wait(),
        "bcast": partial(comm.bcast, whole),
        "allreduce": partial(comm.allreduce, whole),
        "reduce": partial(comm.reduce, whole),
        "scan": partial(comm.scan, whole),
        "gather": partial(comm.gather, block),
        "scatter": partial(comm.scatter, [block] * comm.size),
        "allgather": partial(comm.allgather, block),
        "alltoall": partial(comm.alltoall, [block] * comm.size),
    }


def seconds(call: Callable[[], object], repeats: int) -> float:
    WORLD.Barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return WORLD.allreduce(time.perf_counter() - start, MPI.MAX) / repeats


def ratio(ours: Callable[[], object], theirs: Callable[[], object]) -> float:
    repeats = max(int(ROUND_SECONDS / max(min(seconds(call, 2), seconds(call, 2)) for call in (ours, theirs))), 2)
    return statistics.median(seconds(theirs, repeats) / seconds(ours, repeats) for _ in range(ROUNDS))


if __name__ == "__main__":
    fast, sizes = ringcoll.accelerate(WORLD.Dup()), (64, 16 << 10, 1 << 20)
    columns = [(cases(fast, size), cases(WORLD, size)) for size in sizes]
    if WORLD.rank == 0:
        print(f"{'speed':12}", *(f"{size:9,} B" for size in sizes))
    for name in columns[0][0]:
        cells = [f"{ratio(ours[name], theirs[name]):11.2f}" for ours, theirs in columns]
        if WORLD.rank == 0:
            print(f"{name:12}", *cells, "  on MPI" * (name not in fast.stats()["accelerated"]), flush=True)
