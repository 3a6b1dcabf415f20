"""Emulated cases: each paper's algorithm on its own fabric, beside the ring and the prediction."""

import math
from typing import NamedTuple

from ringcoll.bench.buffers import Buffers
from ringcoll.bench.measure import Effort, measure
from ringcoll.bench.results import Result
from ringcoll.communicator import Communicator
from ringcoll.errors import notice
from ringcoll.text.tables import microseconds, print_table
from ringcoll.text.units import format_size

_BYTES = 16 << 20


class _Case(NamedTuple):
    spec: str
    collective: str
    algorithms: tuple[str, ...]


def _cases(ranks: int) -> list[_Case]:
    """Those that this many ranks can fill."""
    rows = max(divisor for divisor in range(1, math.isqrt(ranks) + 1) if ranks % divisor == 0)
    grid = f"{rows}x{ranks // rows}"
    cases = [_Case(f"ring:{ranks}", "all_reduce", ("ibing",))] * (ranks > 2)
    if ranks >= 4 and ranks % 2 == 0:
        cases.append(_Case(f"dies:{ranks // 2}x2,bw=196GB/s,die_bw=270GB/s", "all_reduce", ("dual_ring", "rail")))
    if rows > 1:
        cases.append(_Case(f"equimesh:{grid}", "all_gather", ("xtree",)))
        cases.append(_Case(f"hbd:{grid}", "all_reduce", ("hierarchical",)))
    if ranks >= 6 and ranks % 2 == 0:
        cases.append(_Case(f"khop:{ranks // 2 + 1}x2,k=2,failed=2", "all_reduce", ("ibing",)))
    return cases


def run_fabrics(rank: int, ranks: int) -> list[Result]:
    results = []
    for case in _cases(ranks):
        if rank == 0:
            notice(f"emulating {case.spec}")
        with Communicator(topology=case.spec, emulate=True) as comm:
            work = Buffers(comm, case.collective, _BYTES, "float32", "sum", 0, "none")
            effort = Effort(calls=3, warm_ups=0, out_of_place=False)
            results += measure(work, {name: name for name in ("ring", *case.algorithms)}, effort)
    return results


def print_fabrics(results: list[Result]) -> None:
    rings = {result.topology: result.in_place.seconds for result in results if result.algorithm == "ring"}
    rows = [
        (
            result.topology,
            result.collective,
            result.algorithm,
            microseconds(result.in_place.seconds),
            microseconds(result.predicted_seconds or 0),
            microseconds(rings[result.topology]),
            f"{rings[result.topology] / result.in_place.seconds:.2f}x",
        )
        for result in results
        if result.algorithm != "ring"
    ]
    print(f"\nEmulated fabrics: {format_size(_BYTES)} of real data, paced by each link. Microseconds of the fabric.\n")
    print_table(("fabric", "collective", "algorithm", "emulated", "simulated", "ring", "gain"), rows, left=3)
