"""Simulates what the mapper gains over a naive and a shuffled placement: python bench/placement.py

Four hosts hold the ranks in turn, as with `mpirun --map-by node`. The fabric is fixed, and only the order
in which an algorithm visits its devices changes: the mapper's ring, rank order, or a seeded shuffle.
"""

import random
from dataclasses import replace
from pathlib import Path
from statistics import median

from ringcoll.algorithms.catalogue import schedule_for
from ringcoll.simulate import simulate
from ringcoll.text.tables import microseconds, print_table
from ringcoll.topology import Topology
from ringcoll.topology.loading import load_topology

SIZE_BYTES = 64 << 20
HOSTS = 4
SEEDS = range(9)
EXAMPLES = Path(__file__).parents[1] / "examples/topologies"
CASES = [
    ("switch:16", "ring"),
    ("ring:16", "ibing"),
    ("mesh:4x4", "ibing"),
    ("mesh:5x5", "ibing"),
    ("torus:4x4", "ibing"),
    ("dies:8x2", "dual_ring"),
    ("hbd:4x4", "ring"),
    ("hbd:4x4", "hierarchical"),
    (str(EXAMPLES / "meshes.toml"), "ring"),
]


def seconds(algorithm: str, topology: Topology, order: list[int]) -> float:
    schedule = schedule_for(algorithm, "all_reduce", replace(topology, ring=tuple(order)))
    return simulate(schedule, topology, SIZE_BYTES).seconds


def row(spec: str, algorithm: str) -> list[str]:
    blocked = load_topology(spec)
    ranks = list(range(blocked.size))
    in_turn = load_topology(spec, [f"host{rank % HOSTS}" for rank in ranks])
    mapped = seconds(algorithm, in_turn, list(in_turn.ring))
    others = [
        seconds(algorithm, blocked, ranks),
        seconds(algorithm, in_turn, ranks),
        median(seconds(algorithm, blocked, random.Random(seed).sample(ranks, len(ranks))) for seed in SEEDS),
    ]
    return [Path(spec).name, algorithm, microseconds(mapped), *(f"{other / mapped:.2f}x" for other in others)]


if __name__ == "__main__":
    print("Simulated all_reduce of 64 MiB: the mapper's time, and how many times longer other orders take\n")
    headers = ("fabric", "algorithm", "mapped (us)", "device order", "round robin", "shuffled")
    print_table(headers, [row(*case) for case in CASES], left=2)
