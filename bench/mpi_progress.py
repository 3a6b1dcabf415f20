"""How fast a rank that waits in a collective serves its own MPI messages.

mpirun -n 2 python bench/mpi_progress.py

Rank 0 posts 1,000 receives and waits in an all-reduce. Rank 1 lets it wait for a while, times 1,000 calls of `Ssend`,
and then joins. A ratio is that time with rank 0 waiting in ringcoll, over the time with it waiting in MPI.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI

import ringcoll

MESSAGES, ROUNDS = 1000, 3
WAITS_SECONDS = (0, 0.1, 0.5)


def sending_seconds(all_reduce: Callable[[], object], wait_seconds: float) -> float:
    """Rank 1's time for the messages, or zero on the other ranks."""
    world, messages, seconds = MPI.COMM_WORLD, np.zeros((MESSAGES, 1)), 0.0
    receives = [world.Irecv(message, 1) for message in messages] if world.rank == 0 else []
    world.Barrier()
    if world.rank == 1:
        time.sleep(wait_seconds)
        start = time.perf_counter()
        for message in messages:
            world.Ssend(message, 0)
        seconds = time.perf_counter() - start
    all_reduce()
    MPI.Request.Waitall(receives)
    return seconds


def main() -> None:
    world, x = MPI.COMM_WORLD, np.zeros(1)
    if world.size < 2:
        raise SystemExit("this needs two ranks: mpirun -n 2 python bench/mpi_progress.py")
    fast, comm = ringcoll.accelerate(world.Dup()), ringcoll.Communicator()
    calls = [
        lambda: world.Allreduce(MPI.IN_PLACE, x),
        lambda: fast.Allreduce(MPI.IN_PLACE, x),
        lambda: comm.all_reduce(x),
    ]
    for call in calls:
        sending_seconds(call, 0)  # makes the plans
    if world.rank == 1:
        print(f"{'after a wait of':<16}{'ms on MPI':>10}{'drop-in / MPI':>16}{'Communicator / MPI':>21}")
    for wait_seconds in WAITS_SECONDS:
        rounds = [[sending_seconds(call, wait_seconds) for call in calls] for _ in range(ROUNDS)]
        mpi, dropin, native = map(statistics.median, zip(*rounds))
        if world.rank == 1:
            print(f"{f'{wait_seconds} s':<16}{1e3 * mpi:>10.2f}{dropin / mpi:>16.2f}{native / mpi:>21.2f}", flush=True)


if __name__ == "__main__":
    main()
