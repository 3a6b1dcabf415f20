"""Seeded random collectives, lengths, counts, types, strides, schedules, skew and forks, with every result checked.

    mpirun -n 4 python bench/soak.py --calls 1000000

It ends with the growth of memory, descriptors and mappings, and fails if an element was wrong or any leaked.
"""

import argparse
import gc
import os
import random
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ringcoll
from ringcoll.algorithms.catalogue import applicable
from ringcoll.bench.measure import everyones
from ringcoll.errors import notice
from ringcoll.schedule.collectives import COLLECTIVES, Spot

TYPES = ("int8", "int32", "uint64", "float16", "float32", "float64")
CASES = 1500  # a few are drawn often and most seldom, so that new plans keep coming
LARGEST = 1 << 19  # elements
PERIOD = 13
TOLERATED_GROWTH_BYTES = 16 << 20


class Case(NamedTuple):
    collective: str
    algorithm: str
    type: str
    count: int
    op: str
    root: int


def draw_case(chance: random.Random, comm: ringcoll.Communicator) -> Case:
    collective = chance.choice(["all_reduce"] * 3 + list(COLLECTIVES))
    algorithm = chance.choice(["auto"] * 3 + applicable(collective, comm.topology))
    count = int(LARGEST ** (chance.random() ** 2 * chance.random() ** 0.5)) - chance.randrange(2)
    if COLLECTIVES[collective].blocked:
        count = -(-count // comm.size)
    op, root = chance.choice(["sum", "max"]), chance.choice([0, comm.size - 1])
    return Case(collective, algorithm, chance.choice(TYPES), count, op, root)


def draw_counts(chance: random.Random, total: int, size: int) -> list[int]:
    """Counts that add up to about `total`: all on one rank, or a few large ones among zeros and small ones."""
    if chance.random() < 0.2:
        owner = chance.randrange(size)
        return [total * (rank == owner) for rank in range(size)]
    weights = [chance.random() ** 4 * (chance.random() < 0.7) for _ in range(size)]
    return [int(total * weight / (sum(weights) or 1)) for weight in weights]


class Checker:
    """Rank r's input is a ramp that moves with each call, plus r, so that stale data shows.

    `common` makes the choices that all ranks must share, and `own` those that may differ.
    """

    def __init__(self, comm: ringcoll.Communicator, common: random.Random, own: random.Random) -> None:
        self.comm, self.common, self.own = comm, common, own
        self.shared = comm.empty(8 * (LARGEST + comm.size), np.uint8)
        self.reused = np.empty_like(self.shared)
        ramp = np.arange(LARGEST + comm.size + PERIOD) % PERIOD
        self.ramps = {name: ramp.astype(name) for name in TYPES}

    def wrong(self, case: Case, call: int) -> int:
        """Half of the calls repeat their case's length, and the others draw a new one."""
        rank, collective = self.comm.rank, COLLECTIVES[case.collective]
        count = case.count if self.common.random() < 0.5 else self.common.randint(0, case.count)
        ramp = self.ramps[case.type][call % PERIOD :]
        keywords: dict[str, Any] = {"algorithm": case.algorithm, "async_op": self.own.random() < 0.02}
        keywords |= {"root": case.root} if collective.rooted else {}
        keywords |= {"op": case.op} if collective.reduces else {}
        keywords |= {"exclusive": True} if collective.exclusive else {}
        prepare = self._transposed if collective.transposes else self._blocked if collective.blocked else self._whole
        given, expected = prepare(case, ramp, count, keywords)
        if case.collective == "scatter" or (case.collective != "broadcast" and self.own.random() < 0.5):
            keywords["out"] = self._placed(np.zeros_like(expected), may_share=False)
        method = getattr(self.comm, "scan" if collective.prefix else case.collective)
        result = method(self._placed(given + rank, may_share=True), **keywords)
        result = result.wait() if keywords["async_op"] else result
        if case.collective in ("reduce", "gather") and rank != case.root:
            return int(result is not None)
        return int(np.count_nonzero(result != expected)) if result.shape == expected.shape else len(expected) or 1

    def fork_and_free(self) -> int:
        """Returns 1 if a child's writes have reached the array that is used again. That is then replaced."""
        self.reused[:] = 1
        if not (child := os.fork()):
            self.reused[:] = 2
            os._exit(0)
        is_wrong = os.waitpid(child, 0)[1] != 0 or (self.reused != 1).any()
        self.reused = np.empty(len(self.shared) + self.own.randrange(4096), np.uint8)
        return int(is_wrong)

    def _placed(self, array: np.ndarray, may_share: bool) -> np.ndarray:
        """The same values: in a strided view, in shared memory, in an array that is used again, or where they are."""
        choice = self.own.random()
        if choice < 0.2:
            place = np.empty(2 * len(array), array.dtype)[:: self.own.choice([2, -2])]
        elif choice < 0.8 and may_share:
            place = (self.shared if choice < 0.4 else self.reused)[: array.nbytes].view(array.dtype)
        else:
            return array
        place[:] = array
        return place

    def _result(self, case: Case, ramp: np.ndarray, block: int = 0) -> np.ndarray:
        ranks = COLLECTIVES[case.collective].contributors(Spot(self.comm.rank, block, case.root), self.comm.size)
        if case.op == "sum":
            return (ramp.astype(np.int64) * len(ranks) + sum(ranks)).astype(ramp.dtype)
        if ranks:
            return ramp + ranks[-1]
        return np.full_like(ramp, -np.inf if ramp.dtype.kind == "f" else np.iinfo(ramp.dtype).min)

    def _whole(self, case: Case, ramp: np.ndarray, count: int, _: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        return ramp[:count], self._result(case, ramp[:count])

    def _blocked(
        self, case: Case, ramp: np.ndarray, count: int, keywords: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        rank, size, counts = self.comm.rank, self.comm.size, [count] * self.comm.size
        gathers = case.collective in ("all_gather", "gather")
        if self.common.random() < 0.6:
            counts = draw_counts(self.common, count * size, size)
            keywords["counts"] = "auto" if gathers and self.common.random() < 0.5 else counts
        blocks = np.split(ramp, np.cumsum(counts))[:size]
        if gathers:
            return blocks[rank], np.concatenate([block + source for source, block in enumerate(blocks)])
        return ramp[: sum(counts)], self._result(case, blocks[rank], rank)

    def _transposed(
        self, _: Case, ramp: np.ndarray, count: int, keywords: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        rank, size = self.comm.rank, self.comm.size
        sent = np.full((size, size), count)
        if self.common.random() < 0.6:
            sent = np.array([draw_counts(self.common, count * size, size) for _ in range(size)])
            keywords["send_counts"] = sent[rank]
            keywords["recv_counts"] = sent[:, rank] if self.common.random() < 0.5 else None
        arrivals = [ramp[row[:rank].sum() :][: row[rank]] + source for source, row in enumerate(sent)]
        return ramp[: sent[rank].sum()], np.concatenate(arrivals)


def resources() -> tuple[int, int, int]:
    """Private resident bytes, descriptors, and ringcoll's shared segments."""
    gc.collect()
    private = int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10
    files = {line.split()[4] for line in Path("/proc/self/maps").read_text().splitlines() if "memfd:ringcoll" in line}
    return private, len(os.listdir("/proc/self/fd")), len(files)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ringcoll.Communicator().close()
    before, start, wrong = resources(), time.monotonic(), 0
    with ringcoll.Communicator() as comm:
        common, own = random.Random(options.seed), random.Random(f"{options.seed} {comm.rank}")
        cases, checker = [draw_case(common, comm) for _ in range(CASES)], Checker(comm, common, own)
        for call in range(options.calls):
            if call == options.calls // 2:
                halfway = resources()
            if comm.rank == 0 and call % 100_000 == 99_999:
                notice(f"{call + 1:,} calls")
            if own.random() < 0.001:
                time.sleep(own.expovariate(1000))
            if own.random() < 0.0005:
                wrong += checker.fork_and_free()
            wrong += checker.wrong(cases[int(CASES * common.random() ** 4)], call)
        growth = resources()[0] - halfway[0]
    del checker
    leaks = [after - earlier for after, earlier in zip(resources(), before)][1:]
    wrong, growth, descriptors, segments = map(max, zip(*everyones((wrong, growth, *leaks))))
    if comm.rank == 0:
        print(f"{options.calls:,} calls on {comm.size} ranks in {time.monotonic() - start:.0f} s. On the worst rank:")
        print(f"{wrong} wrong elements; memory grew {growth / 2**20:.1f} MiB in the second half")
        print(f"{descriptors} descriptors and {segments} segments left")
    return int(bool(wrong or growth > TOLERATED_GROWTH_BYTES or descriptors > 0 or segments > 0))


if __name__ == "__main__":
    sys.exit(main())
