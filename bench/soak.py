"""Seeded random collectives, sizes, types, schedules and skew, with every result checked.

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
from ringcoll.schedule.collectives import COLLECTIVES

TYPES = ("int8", "int32", "uint64", "float16", "float32", "float64")
CASES = 1500  # more than the plan cache holds, so that plans come and go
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


class Checker:
    """Rank r's input is a ramp that moves with each call, plus r, so that stale data shows."""

    def __init__(self, comm: ringcoll.Communicator) -> None:
        self.comm = comm
        self.shared = comm.empty(8 * (LARGEST + comm.size), np.uint8)
        ramp = np.arange(LARGEST + comm.size + PERIOD) % PERIOD
        self.ramps = {name: ramp.astype(name) for name in TYPES}

    def wrong(self, case: Case, call: int, background: bool, shared: bool) -> int:
        rank, size, collective = self.comm.rank, self.comm.size, COLLECTIVES[case.collective]
        ramp = self.ramps[case.type][call % PERIOD :][: case.count * (size if collective.blocked else 1)]
        ranks, own = np.arange(size).astype(case.type), ramp[rank * case.count :][: case.count]
        keywords: dict[str, Any] = {"algorithm": case.algorithm, "async_op": background}
        if collective.rooted:
            keywords["root"] = case.root
        x = (own if case.collective == "all_gather" else ramp) + ranks[rank]
        if shared:
            self.shared[: x.nbytes] = x.view(np.uint8)
            x = self.shared[: x.nbytes].view(case.type)
        if collective.reduces:
            keywords["op"] = case.op
            base = (own if collective.blocked else ramp).astype(np.int64)
            expected = (base * size + sum(range(size)) if case.op == "sum" else base + size - 1).astype(case.type)
        elif collective.rooted:
            expected = ramp + ranks[case.root]
        else:
            expected = ((own if collective.transposes else ramp.reshape(size, -1)) + ranks[:, None]).ravel()
        if collective.blocked:
            keywords["out"] = np.empty_like(expected)
        result = getattr(self.comm, case.collective)(x, **keywords)
        result = result.wait() if background else result
        return 0 if case.collective == "reduce" and rank != case.root else np.count_nonzero(result != expected)


def resources() -> tuple[int, int, int]:
    """Private resident bytes, descriptors, and ringcoll's shared segments."""
    gc.collect()
    private = int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10
    return private, len(os.listdir("/proc/self/fd")), Path("/proc/self/maps").read_text().count("memfd:ringcoll")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ringcoll.Communicator().close()
    before, start, wrong = resources(), time.monotonic(), 0
    with ringcoll.Communicator() as comm:
        common, own = random.Random(options.seed), random.Random(f"{options.seed} {comm.rank}")
        cases, checker = [draw_case(common, comm) for _ in range(CASES)], Checker(comm)
        for call in range(options.calls):
            if call == options.calls // 2:
                halfway = resources()
            if comm.rank == 0 and call % 100_000 == 99_999:
                notice(f"{call + 1:,} calls")
            if own.random() < 0.001:
                time.sleep(own.expovariate(1000))
            wrong += checker.wrong(
                cases[int(CASES * common.random() ** 4)], call, own.random() < 0.02, own.random() < 0.5
            )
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
