"""Lower bounds: times that no schedule can beat on a fabric.

Each comes from a set of ranks and the least total rate that joins it to the rest, which is a maximum
flow. Any choice of sets gives a true bound, so only likely ones are tried.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.topology import Topology

_MOST_SETS = 48  # of one family; a fabric's sets are mostly alike, and each costs a maximum flow
_CAPACITY = 1 << 30  # SciPy's flows are 32-bit integers


class _Cuts:
    def __init__(self, topology: Topology) -> None:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        self.topology = topology
        self.sources, self.targets = np.array([link[:2] for link in topology.links]).T
        ports = topology.ports
        self.rates = np.array(
            [min([k.bytes_per_second, *(ports[p].bytes_per_second for p in k.ports)]) for k in topology.links]
        )
        quickest: dict[tuple[int, int], float] = {}
        for link in topology.links:
            quickest[link[:2]] = min(link.latency_seconds, quickest.get(link[:2], np.inf))
        latencies = csr_array((list(quickest.values()), np.array(list(quickest)).T), (len(topology.nodes),) * 2)
        self.latency = lambda start, reverse: dijkstra(latencies.T if reverse else latencies, indices=start)

    def rate(self, ranks: frozenset[int]) -> float:
        """An upper limit on the bytes a second that can leave these ranks for the others."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import maximum_flow

        node = np.arange(len(self.topology.nodes)) + 2
        node[: self.topology.size] = 1
        node[list(ranks)] = 0
        unit = self.rates.sum() / _CAPACITY
        capacities = np.ceil(self.rates / unit).astype(np.int32)
        graph = csr_array((capacities, (node[self.sources], node[self.targets])), (len(node) + 2,) * 2)
        return float(maximum_flow(graph, 0, 1).flow_value * unit)

    def partitions(self) -> Iterator[list[frozenset[int]]]:
        """The ranks one by one, and by domain at each level."""
        topology = self.topology
        yield [frozenset([rank]) for rank in range(topology.size)]
        for level in range(len(topology.domains[0])):
            domains = defaultdict(list)
            for rank, path in enumerate(topology.domains):
                domains[path[: level + 1]].append(rank)
            if len(domains) > 1:
                yield list(map(frozenset, domains.values()))

    def leaving(self, ranks: frozenset[int]) -> float:
        """The rate of the links that start at these ranks and end elsewhere. Cheaper than `rate`, and no less."""
        inside = np.zeros(len(self.topology.nodes), bool)
        inside[list(ranks)] = True
        return float(self.rates[inside[self.sources] & ~inside[self.targets]].sum())


class _Limits:
    """`sets` pairs rank sets with the rate that leaves each. `spread` is the best p-way bound on all-reduce."""

    def __init__(self, topology: Topology) -> None:
        self.cuts = cuts = _Cuts(topology)
        everyone = frozenset(range(topology.size))
        self.sets: dict[frozenset[int], float] = {}
        self.spread = 0.0
        for parts in cuts.partitions():
            rates = {part: cuts.leaving(part) for part in parts}
            for part in sorted(parts, key=rates.__getitem__)[:_MOST_SETS]:
                rates[part] = self.sets[part] = cuts.rate(part)
                self.sets[everyone - part] = cuts.rate(everyone - part)
            self.spread = max(self.spread, 2 * (len(parts) - 1) / sum(rates.values()))
        for order in (topology.ring, range(topology.size)):
            for half in (frozenset(order[: topology.size // 2]), frozenset(order[topology.size // 2 :])):
                self.sets[half] = cuts.rate(half)


_limits = lru_cache(maxsize=4)(_Limits)


def lower_bound(collective: str, topology: Topology, size_bytes: int, root: int = 0) -> float:
    """Seconds: the larger of the rate bound and the latency to the farthest rank."""
    size = topology.size
    if size == 1:
        return 0.0
    limits = _limits(topology)

    def must_leave(ranks: frozenset[int]) -> float:
        """In whole buffers."""
        inside, outside = len(ranks) / size, 1 - len(ranks) / size
        precedes_an_outsider = float(min(ranks) < size - len(ranks))  # or else these are the highest ranks
        return {
            "all_reduce": 1.0,
            "all_gather": inside,
            "reduce_scatter": outside,
            "all_to_all": len(ranks) * outside,
            "broadcast": float(root in ranks),
            "reduce": float(root not in ranks),
            "gather": inside * (root not in ranks),
            "scatter": outside * (root in ranks),
            "scan": precedes_an_outsider,
            "exclusive_scan": precedes_an_outsider,
        }[collective]

    per_byte = max(must_leave(ranks) / rate for ranks, rate in limits.sets.items())
    if collective == "all_reduce":
        per_byte = max(per_byte, limits.spread)
    start = 0 if COLLECTIVES[collective].prefix else root
    latency = limits.cuts.latency(start, collective in ("reduce", "gather"))[:size].max()
    return float(max(per_byte * size_bytes, latency))
