"""What a new length, an asynchronous call and a new communicator cost, and whether changing counts grow memory.

    mpirun -n 2 python bench/call_costs.py

The forms of a pair take turns, and each figure is the median of its rounds on the slowest rank.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

import ringcoll

ROUNDS = 41
SETS_OF_COUNTS = 100_000


def microseconds(comm: ringcoll.Communicator, *loops: Callable[[int], int]) -> list[float]:
    """A loop takes the round's number, and returns how many calls it made."""
    times: list[list[float]] = [[] for _ in loops]
    for turn in range(ROUNDS):
        for own, loop in zip(times, loops):
            comm.barrier()
            start = time.perf_counter()
            calls = loop(turn)
            own.append(comm.all_reduce((time.perf_counter() - start) / calls * 1e6, "max"))
    return [statistics.median(own) for own in times]


def reducing(comm: ringcoll.Communicator, arrays_of: Callable[[int], Sequence[np.ndarray]]) -> Callable[[int], int]:
    rounds, all_reduce = [arrays_of(turn) for turn in range(ROUNDS)], comm.all_reduce

    def loop(turn: int) -> int:
        for x in rounds[turn]:
            all_reduce(x)
        return len(rounds[turn])

    return loop


def awaiting(comm: ringcoll.Communicator, arrays: Sequence[np.ndarray]) -> Callable[[int], int]:
    def loop(turn: int) -> int:
        all_reduce = comm.all_reduce
        for x in arrays:
            all_reduce(x, async_op=True).wait()
        return len(arrays)

    return loop


def splitting(comm: ringcoll.Communicator) -> Callable[[int], int]:
    def loop(turn: int) -> int:
        part = comm.split(0)
        assert part
        part.all_reduce(1.0)
        part.close()
        return 1

    return loop


def growth_kib(comm: ringcoll.Communicator) -> int:
    """Of private memory, over that many different sets of counts after a first thousand."""
    chance, x, resident = np.random.default_rng(0), np.zeros(1000 * comm.size), []
    for sets in (1000, SETS_OF_COUNTS):
        for _ in range(sets):
            counts = chance.integers(0, 1000, (comm.size, comm.size))
            own, first = counts[comm.rank], counts[0]
            comm.all_to_all(x[: own.sum()], send_counts=own, recv_counts=counts[:, comm.rank])
            comm.all_gather(x[: first[comm.rank]], counts=first)
        resident.append(int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]))
    return comm.all_reduce(resident[1] - resident[0], "max")


def main() -> None:
    with ringcoll.Communicator() as comm:
        data, lines = np.zeros(2048, np.uint8), []
        lengths = np.random.default_rng(0).permutation(np.arange(512, 1536))
        unseen = reducing(comm, lambda turn: [data[:n] for n in lengths[turn::ROUNDS]])  # no length comes twice
        repeated = reducing(comm, lambda turn: [data[:1024] for _ in lengths[turn::ROUNDS]])
        pairs = {"a length never seen, against a repeated one of 1 KiB": (unseen, repeated)}
        for size in (8, 1024):
            arrays = [data[:size]] * 2000
            pair = awaiting(comm, arrays), reducing(comm, lambda turn, arrays=arrays: arrays)
            pairs[f"async_op and wait(), against a plain call, {size} B"] = pair
        for name, loops in pairs.items():
            first, second = microseconds(comm, *loops)
            lines.append(f"{name}: {first:.2f} us and {second:.2f} us, {first / second:.2f} times")
        lines.append(f"split, one call and close: {microseconds(comm, splitting(comm))[0]:.0f} us")
        lines.append(f"memory over {SETS_OF_COUNTS:,} sets of counts: {growth_kib(comm):+} KiB")
        if comm.rank == 0:
            print(*lines, sep="\n")


if __name__ == "__main__":
    main()
