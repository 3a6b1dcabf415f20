"""What the mpi4py drop-in adds to a small call over `Communicator`, with the MPI library's time beside it.

mpirun -n 2 python bench/dropin_overhead.py
"""

import statistics
import timeit

import numpy as np
from mpi4py import MPI

import ringcoll

CALLS, ROUNDS = 200, 101

# The call in mpi4py, and the same work through `Communicator`.
CASES = {
    "Allreduce(x, y)": "all_reduce(x, out=y)",
    "Allreduce(MPI.IN_PLACE, x)": "all_reduce(x)",
    "Allreduce([x, MPI.DOUBLE], [y, MPI.DOUBLE])": "all_reduce(x, out=y)",
    "Allreduce([x, 1, MPI.DOUBLE], [y, 1, MPI.DOUBLE])": "all_reduce(x, out=y)",
    "Reduce(x, y)": "reduce(x, out=y)",
    "Bcast(x)": "broadcast(x)",
    "Allgather(x, wide)": "all_gather(x, out=wide)",
    "Alltoall(wide, other)": "all_to_all(wide, out=other)",
    "Reduce_scatter_block(wide, y)": "reduce_scatter(wide, out=y)",
    "Barrier()": "barrier()",
    "Allgatherv(x, [wide, ones])": "all_gather(x, out=wide, counts=ones)",
    "Alltoallv([wide, ones], [other, ones])": "all_to_all(wide, out=other, send_counts=ones, recv_counts=ones)",
}


def microseconds(statements: list[str], names: dict[str, object]) -> list[float]:
    """Each statement's median time. They take turns, so that all see the same noise."""
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    rounds = [[timer.timeit(CALLS) / CALLS * 1e6 for timer in timers] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds)]


def main() -> None:
    world = MPI.COMM_WORLD
    names = {"MPI": MPI, "world": world, "fast": ringcoll.accelerate(world), "ring": ringcoll.Communicator()}
    names |= {"x": np.zeros(1), "y": np.zeros(1), "wide": np.zeros(world.size), "other": np.zeros(world.size)}
    names["ones"] = [1] * world.size
    if world.rank == 0:
        print(f"{'us a call':<50}{'MPI':>8}{'Communicator':>14}{'drop-in':>9}{'added':>8}")
    for call, native in CASES.items():
        mpi, ring, fast = microseconds([f"world.{call}", f"ring.{native}", f"fast.{call}"], names)
        if world.rank == 0:
            print(f"{call:<50}{mpi:>8.2f}{ring:>14.2f}{fast:>9.2f}{fast - ring:>8.2f}", flush=True)


if __name__ == "__main__":
    main()
