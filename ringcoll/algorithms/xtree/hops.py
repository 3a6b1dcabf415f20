"""A fabric as its ranks see it: who can reach whom with no other member in between, and at what cost."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ringcoll.topology import Topology
from ringcoll.topology.matrices import matrices_of
from ringcoll.topology.routes import find_routes

TICKS = 8  # that a chunk takes on the fastest link; more tell close rates apart, and leave fewer ties to match


class Hop(NamedTuple):
    """A way from one member to another: a link, or a route through switches. Ends are indices in the group.

    `holds` pairs each link and port with the ticks for which one chunk occupies it.
    """

    source: int
    target: int
    route: tuple[int, ...]
    holds: tuple[tuple[int, int], ...]

    @property
    def ticks(self) -> int:
        return max(ticks for _, ticks in self.holds)

    def reversed(self) -> "Hop":
        return self._replace(source=self.target, target=self.source, route=self.route[::-1])


def hops_between(topology: Topology, ranks: tuple[int, ...], most: int) -> list[Hop]:
    """Every hop among these ranks, or none if there are more than `most`. Ports are numbered after the links."""
    matrices, index = matrices_of(topology), {rank: place for place, rank in enumerate(ranks)}
    ways = [
        (index[link.source], index[link.target], [(number, 1.0)])
        for number, link in enumerate(topology.links)
        if link.source in index and link.target in index and not link.switch_seconds
    ]
    if len(topology.nodes) > len(ranks):
        sources, targets = np.nonzero(~np.eye(len(ranks), dtype=bool))
        routes, numbers = find_routes(topology, np.take(ranks, sources), np.take(ranks, targets))
        enters_member = np.isin(matrices.targets, ranks)[routes.links]
        visits = np.add.reduceat(routes.shares * enters_member, routes.ends[:-1])
        is_switched = (visits < 2 - 1e-9) & ~np.logical_and.reduceat(enters_member, routes.ends[:-1])
        trips = np.flatnonzero(is_switched[numbers])[: most + 1]
        ways += [(int(sources[trip]), int(targets[trip]), routes.crossings(numbers[trip])) for trip in trips]
    fastest = max(link.bytes_per_second for link in topology.links)
    return sorted(_hop(topology, fastest, *way) for way in ways) if len(ways) <= most else []


def _hop(topology: Topology, fastest: float, source: int, target: int, crossings: list[tuple[int, float]]) -> Hop:
    holds = Counter[int]()
    for link, share in crossings:
        for resource, rate in topology.resources(link):
            holds[resource] += max(1, round(TICKS * share * fastest / rate))
    return Hop(source, target, tuple(link for link, _ in crossings), tuple(holds.items()))


def transposed(hops: Iterable[Hop]) -> list[Hop]:
    return [hop.reversed() for hop in hops]
