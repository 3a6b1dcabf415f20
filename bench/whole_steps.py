"""What sharing a program's arrays gains for a whole step, which also writes the input and reads the result.

    mpirun -n 2 python bench/whole_steps.py

A call on a shared array leaves its lines in other cores' caches, and the program pays to win them back. So the call's
own time overstates the gain. A ratio is a step's time with private arrays, over its time with shared ones.
"""

import os
import statistics
import time
import timeit
from functools import partial

import numpy as np

import ringcoll

SIZES_KIB = (32, 128, 512, 2048, 8192, 32768)
FORMS = ("in place", "apart", "temporaries")
ROUNDS = 5


def communicator(shares: bool) -> ringcoll.Communicator:
    os.environ["RINGCOLL_SHARE_ARRAYS"] = str(int(shares))
    return ringcoll.Communicator()


def seconds_a_step(comm: ringcoll.Communicator, form: str, arrays: list[np.ndarray], steps: int) -> float:
    source, x, out = arrays
    comm.barrier()
    start = time.perf_counter()
    for _ in range(steps):
        if form == "temporaries":
            total = comm.all_reduce(source * 2, out=np.empty_like(source))
        else:
            total = comm.all_reduce(np.multiply(source, 2, out=x), out=x if form == "in place" else out)
        total.max()
    comm.barrier()
    return (time.perf_counter() - start) / steps


def computing(shared: ringcoll.Communicator) -> None:
    """The program's own work on 64 MiB that is shared, against the same on NumPy's own memory."""
    arrays, places = [np.ones(8 << 20) for _ in range(2)], np.random.default_rng(0).integers(8 << 20, size=1 << 20)
    for _ in range(8):
        shared.all_reduce(arrays[1], "max")
    works = {"reading": np.ndarray.sum, "updating": lambda x: np.negative(x, x), "random reads": lambda x: x[places]}
    for name, work in works.items() if shared.rank == 0 else ():
        times = [[timeit.timeit(partial(work, x), number=2) for x in arrays] for _ in range(3 * ROUNDS)]
        print(f"{name} {statistics.median(a / b for a, b in times):.2f}", flush=True)


def main() -> None:
    with communicator(shares=False) as private, communicator(shares=True) as shared:
        for kib in SIZES_KIB[: -1 if shared.size > 4 else None]:
            steps, cells = max(60_000 // kib // shared.size, 3), []
            for number, form in enumerate(FORMS):
                # Each has a length of its own, or it would get the moved pages of another.
                sides = [
                    (comm, [np.ones(kib * 256 + 32 * number + 16 * side, np.float32) for _ in range(3)])
                    for side, comm in enumerate((private, shared))
                ]
                seconds_a_step(shared, form, sides[1][1], 110)  # past the first trial
                times = [[seconds_a_step(comm, form, each, steps) for comm, each in sides] for _ in range(ROUNDS)]
                ratio, (seconds, _) = statistics.median(a / b for a, b in times), min(times)
                cells.append(f"{form} {ratio:5.2f} ({seconds * 1e6:8.1f} µs private)")
            if shared.rank == 0:
                print(f"{kib:6} KiB ", "   ".join(cells), flush=True)
        if shared.size == 2:
            computing(shared)


if __name__ == "__main__":
    main()
