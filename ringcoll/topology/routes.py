"""The links that a message crosses between two ranks, and the share of it that each carries.

The cheapest path is the one with the least sum of 1/rate, where parallel links count as one. A message is spread over
all paths that have as many links as that one, pass through no more devices, and leave no more domains. Where paths
part, each takes a share in proportion to the rate that it can carry until they meet again.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ringcoll.errors import TopologyError
from ringcoll.kernels.cache import run_on_graph
from ringcoll.kernels.dialect.records import pack, span_of
from ringcoll.kernels.graphs.tables import Entry, Heap, Routing, Waypoint, table
from ringcoll.topology.graph import Path, Topology
from ringcoll.topology.matrices import matrices_of

MAX_CROSSINGS = 50_000_000  # links, over all the routes of a schedule; each takes 12 bytes
_USUAL_CROSSINGS = 40
_HOP_COST = 1e-6  # of the fastest link's; among paths that cost the same, it favours the one with fewer links

Ranks = Sequence[int] | np.ndarray


class Routes(NamedTuple):
    """Route i has the links and shares from `ends[i]` to `ends[i + 1]`. Its latency is that of its slowest path."""

    ends: np.ndarray
    links: np.ndarray
    shares: np.ndarray
    latencies: np.ndarray

    def crossings(self, route: int) -> list[tuple[int, float]]:
        """Each link with its share. A link comes after those that lead to it."""
        part = slice(self.ends[route], self.ends[route + 1])
        return list(zip(self.links[part].tolist(), self.shares[part].tolist()))

    def totals(self, amounts: np.ndarray, link_count: int, whole: bool = False) -> np.ndarray:
        """What each link carries of these amounts, which are by route. With `whole`, it counts all of each."""
        totals = np.zeros(link_count)
        for first in range(0, len(amounts), 1 << 14):  # in pieces, to bound the memory
            ends = self.ends[first : first + (1 << 14) + 1]
            spread, part = np.repeat(amounts[first : first + (1 << 14)], np.diff(ends)), slice(ends[0], ends[-1])
            totals += np.bincount(self.links[part], spread if whole else spread * self.shares[part], link_count)
        return totals


def find_routes(
    topology: Topology, sources: Ranks, targets: Ranks, chosen: Mapping[int, Path] | None = None
) -> tuple[Routes, np.ndarray]:
    """The routes of these trips, and each trip's number among them. Trip i takes the path `chosen[i]`, if any."""
    whole, chosen = topology.whole or topology, chosen or {}
    label, nodes = np.array(topology.in_whole or range(len(whole.nodes))), len(whole.nodes)
    is_free = np.ones(len(sources), bool)
    is_free[list(chosen)] = False
    keys = label[np.asarray(targets, np.int64)] * nodes + label[np.asarray(sources, np.int64)]
    numbers = np.zeros(len(sources), np.int32)
    pairs, numbers[is_free] = np.unique(keys[is_free], return_inverse=True)
    paths = {path: number for number, path in enumerate(dict.fromkeys(chosen.values()), len(pairs))}
    numbers[list(chosen)] = [paths[path] for path in chosen.values()]
    return _spread(whole, pairs % nodes, pairs // nodes, list(paths)), numbers


def crossings(
    topology: Topology, source: int, target: int, path: Path | None = None
) -> tuple[list[tuple[int, float]], float]:
    """One trip's links and shares, and its latency."""
    routes, _ = find_routes(topology, [source], [target], {0: path} if path else {})
    return routes.crossings(0), float(routes.latencies[0])


def seconds_to_leave(topology: Topology, level: int, domain: list[int], other: list[int]) -> float:
    """For a byte that the ranks of a domain at this level together send to those of another, on their own links."""
    whole, matrices = topology.whole or topology, matrices_of(topology.whole or topology)
    routes, numbers = find_routes(topology, domain, [other[index % len(other)] for index in range(len(domain))])
    loads, home = routes.totals(np.bincount(numbers) / len(domain), len(topology.links)), topology.domains[domain[0]]
    for link in np.flatnonzero(loads):
        loads[link] *= whole.homes[whole.links[link].source][: level + 1] == home[: level + 1]
    return float((matrices.with_ports(loads) * matrices.byte_seconds).max())


@lru_cache(maxsize=8)
def _adjacency(topology: Topology) -> dict[str, np.ndarray]:
    matrices, nodes = matrices_of(topology), len(topology.nodes)
    lit = np.flatnonzero(matrices.is_lit)
    leaving, entering = (lit[np.argsort(ends[lit], kind="stable")] for ends in (matrices.sources, matrices.targets))
    waypoints = table(
        Waypoint,
        nodes + 1,
        first_leaving=np.searchsorted(matrices.sources[leaving], np.arange(nodes + 1)),
        first_entering=np.searchsorted(matrices.targets[entering], np.arange(nodes + 1)),
        depth=[*(len(topology.homes[node]) for node in range(nodes)), 0],
    )
    return {"waypoints": waypoints, "leaving": leaving, "entering": entering}


def _spread(topology: Topology, sources: np.ndarray, targets: np.ndarray, paths: list[Path]) -> Routes:
    matrices, count = matrices_of(topology), len(sources)
    ends, latencies = np.zeros(count + len(paths) + 1, np.int64), np.zeros(count + len(paths))
    routing = pack(
        Routing,
        **{name: array.copy() for name, array in _adjacency(topology).items()},
        weights=np.zeros(len(topology.links)),
        queue=np.zeros(len(topology.nodes), np.int64),
        heap=pack(Heap, entries=table(Entry, len(topology.links) + 1)),
        hop_cost=_HOP_COST / matrices.rates.max(initial=1),
        sources=sources,
        targets=targets,
        pair_count=count,
        ends=ends,
        latencies=latencies,
    )
    total, chosen = min(_USUAL_CROSSINGS * count, MAX_CROSSINGS), [link for path in paths for link in path]
    for _ in range(2):  # the second time, the room is known to be enough
        links, shares = np.empty(total + len(chosen), np.int32), np.empty(total + len(chosen))
        routing.links, routing.shares, routing.room = span_of(links), span_of(shares), total
        if (total := run_on_graph("spread", matrices.graph, routing)) <= routing.room or total > MAX_CROSSINGS:
            break
    if total > MAX_CROSSINGS:
        raise TopologyError(
            f"{topology.spec}: {count:,} routes cross {total:,} links, which passes the limit of {MAX_CROSSINGS:,}; "
            "use an algorithm in which each rank has fewer peers"
        )
    for pair in np.flatnonzero(np.diff(ends[: count + 1]) == 0)[:1]:
        source, target = topology.nodes[sources[pair]], topology.nodes[targets[pair]]
        raise TopologyError(f"{topology.spec}: no route from {source} to {target}; add a link")
    ends[count + 1 :] = total + np.cumsum([len(path) for path in paths], dtype=np.int64)
    links[total : ends[-1]], shares[total : ends[-1]] = chosen, 1
    latencies[count:] = [sum(topology.links[link].latency_seconds for link in path) for path in paths]
    return Routes(ends, links[: ends[-1]], shares[: ends[-1]], latencies)
