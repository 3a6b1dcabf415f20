"""A fabric as its ranks see it: who can reach whom with no other member in between, and at what cost."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ringcoll.topology import Topology
from ringcoll.topology.routes import Router

TICKS = 8  # that a chunk takes on the fastest link; more tell close rates apart, and leave fewer ties to match


class Hop(NamedTuple):
    """A way from one member to another: a link, or a route through switches. Ends are indices in the group.

    It is choice `way` of the `ways` parallel ones between its ends. `holds` pairs each link and port
    with the ticks for which one chunk occupies it.
    """

    source: int
    target: int
    way: int
    ways: int
    route: tuple[int, ...]
    holds: tuple[tuple[int, int], ...]

    @property
    def ticks(self) -> int:
        return max(ticks for _, ticks in self.holds)

    def reversed(self) -> "Hop":
        return self._replace(source=self.target, target=self.source, route=self.route[::-1])

    def channel(self, stream: int) -> int:
        """A channel that is routed over this hop, and is different for each stream."""
        return stream * self.ways + self.way


def hops_between(topology: Topology, ranks: tuple[int, ...]) -> list[Hop]:
    """Every hop among these ranks. Ports are numbered after the links."""
    links, router, members = topology.links, Router(topology), set(ranks)
    fastest = max(link.bytes_per_second for link in links)
    parallel = Counter((link.source, link.target) for link in links if not link.switch_seconds)
    hops = []
    for source, sender in enumerate(ranks):
        for target, receiver in enumerate(ranks):
            ways = 0 if source == target else parallel[sender, receiver] or 1
            for way in range(ways):
                route = router.route(sender, receiver, way)
                if members.isdisjoint(links[link].source for link in route[1:]):
                    holds = Counter[int]()
                    for resource, rate in topology.resources(route):
                        holds[resource] += max(1, round(TICKS * fastest / rate))
                    hops.append(Hop(source, target, way, ways, route, tuple(holds.items())))
    return hops


def transposed(hops: Iterable[Hop]) -> list[Hop]:
    return [hop.reversed() for hop in hops]
