"""Lower bounds: times that no schedule can beat on a fabric."""

from functools import lru_cache

import numpy as np

from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.topology import Topology
from ringcoll.topology.cuts import least_seconds, networks_of
from ringcoll.topology.matrices import Matrices, matrices_of, shortest_arcs

_MOST_VARIABLES = 12_000  # ranks times links, for which the linear program takes about a second
_MOST_SEARCHED = 20_000_000  # ranks times links, for the distances between all pairs


def lower_bound(collective: str, topology: Topology, size_bytes: int, root: int = 0) -> float:
    """Seconds: the larger of the rate bound and the latency to the farthest rank."""
    if topology.size == 1:
        return 0.0
    per_byte = least_seconds(collective, topology, root)
    if collective == "all_to_all":
        per_byte = max(per_byte, _exchange_seconds(topology))
    return max(per_byte * size_bytes, _latency(collective, topology, root))


def _distances(matrices: Matrices, lengths: np.ndarray, starts: list[int], backwards: bool = False) -> np.ndarray:
    from scipy.sparse.csgraph import dijkstra

    arcs, _ = shortest_arcs(matrices.sources, matrices.targets, lengths, matrices.node_count)
    return dijkstra(arcs.T if backwards else arcs, indices=starts)[:, : matrices.size]


@lru_cache(maxsize=16)
def _latency(collective: str, topology: Topology, root: int) -> float:
    kind, matrices = COLLECTIVES[collective], matrices_of(topology)
    starts = [root] if kind.rooted else [0] if kind.prefix else networks_of(topology)[0].witnesses
    return float(_distances(matrices, matrices.latencies, starts, collective in ("reduce", "gather")).max())


@lru_cache(maxsize=4)
def _exchange_seconds(topology: Topology) -> float:
    """At any prices for the links' time, each block pays at least for its cheapest path. The links must earn that."""
    matrices, work = matrices_of(topology), topology.size * len(topology.links)
    if work > _MOST_SEARCHED:
        return 0.0
    prices = _best_prices(matrices) if work <= _MOST_VARIABLES else np.ones(len(matrices.byte_seconds))
    paid = _distances(matrices, matrices.link_prices(prices), list(range(topology.size))).sum() / topology.size
    return float(paid / prices.sum())


def _best_prices(matrices: Matrices) -> np.ndarray:
    """The dual of the fastest flows from every rank to all others, at which the bound is exact."""
    from scipy import sparse
    from scipy.optimize import linprog

    size, links, resources = matrices.size, len(matrices.rates), len(matrices.byte_seconds)
    ends = np.concatenate([matrices.targets, matrices.sources]), np.tile(np.arange(links), 2)
    entering = sparse.csr_array((np.repeat([1.0, -1.0], links), ends), (matrices.node_count, links))
    due = (np.arange(matrices.node_count) < size) - size * np.eye(size, matrices.node_count)
    busy = sparse.hstack([matrices.occupancy / np.median(matrices.byte_seconds)] * size + [-np.ones((resources, 1))])
    kept = sparse.hstack([sparse.block_diag([entering] * size), sparse.csr_array((due.size, 1))])
    found = linprog([0] * (size * links) + [1], busy, np.zeros(resources), kept, due.ravel(), method="highs-ipm")
    return np.maximum(-found.ineqlin.marginals, 0) if found.success else np.ones(resources)
