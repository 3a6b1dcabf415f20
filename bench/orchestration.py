"""Compares the orchestrator's cross-rack traffic with greedy's: python bench/orchestration.py

docs/optical.md defines the setting, the measure and the greedy rule. The exit status is 1 if a seed misses the target.
"""

import random
import sys
import time

from ringcoll.text.tables import print_table
from ringcoll.topology.graph import OpticalDomain
from ringcoll.topology.optical.orchestrator import by_rack, greedy, measure, orchestrate
from ringcoll.topology.optical.racks import Racks
from ringcoll.topology.specs import parse_optical

NODES, PER_NODE, K, TP = 2048, 4, 3, 32
RACKS = Racks(NODES, rack_nodes=4, aggregation_racks=64)
FAULTS, JOB_SHARE = 0.05, 0.85
SEEDS = range(10)
TARGET_RATIO, TARGET_SECONDS = 0.2, 2.0


def faulty(seed: int) -> OpticalDomain:
    failed = random.Random(seed).sample(range(NODES), round(FAULTS * NODES))
    optical = parse_optical(f"khop:{NODES}x{PER_NODE},k={K},failed={'+'.join(map(str, failed))}")
    assert optical is not None
    return optical


def main() -> int:
    rows, met = [], True
    for seed in SEEDS:
        optical = faulty(seed)
        start = time.perf_counter()
        plan = orchestrate(optical, RACKS, TP, JOB_SHARE)
        seconds = time.perf_counter() - start
        baseline = greedy(optical, RACKS, TP, JOB_SHARE)
        regrouped = measure(optical, RACKS, by_rack(optical, RACKS, greedy(optical, RACKS, TP).rings), len(plan.rings))
        assert plan.cross_rack is not None and baseline.cross_rack is not None
        met &= plan.cross_rack < TARGET_RATIO * baseline.cross_rack and seconds < TARGET_SECONDS
        shares = plan.cross_rack, baseline.cross_rack, regrouped.cross_rack, plan.waste, baseline.waste
        rows.append((seed, *(f"{share:.1%}" for share in shares), f"{seconds:.2f}"))
    print_table(("seed", "cross-rack", "greedy's", "greedy's, sorted", "waste", "greedy's", "seconds"), rows)
    verdict = "met" if met else "missed"
    print(f"\nTarget {verdict}: under {TARGET_RATIO:.0%} of greedy's traffic, in under {TARGET_SECONDS:g} s.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
