"""A fabric as a directed multigraph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_DEVICES = 16_384
MAX_LINKS = 1_000_000


class Link(NamedTuple):
    """One direction of a cable. Its traffic also counts against each of the shared `ports`.

    A link with `switch_seconds` is dark: it carries only messages that ask for it, and each first waits that long.
    """

    source: int
    target: int
    bytes_per_second: float
    latency_seconds: float
    ports: tuple[int, ...] = ()
    switch_seconds: float = 0.0


class Port(NamedTuple):
    """A limit on the total rate of several links."""

    name: str
    bytes_per_second: float


@dataclass(frozen=True)
class OpticalDomain:
    """A circle of `nodes` nodes, each cabled to its `k` neighbours on either side through optical switches.

    `devices` has each healthy device as its node and its number in that node, in the order of `Topology.nodes`.
    `binary` adds cables at the distances 1, 2, 4 and so on.
    """

    nodes: int
    per_node: int
    k: int
    devices: tuple[tuple[int, int], ...] = field(repr=False)
    bytes_per_second: float
    latency_seconds: float
    switch_seconds: float
    binary: bool = False

    @property
    def healthy(self) -> list[int]:
        """The nodes that have a healthy device."""
        return sorted({node for node, _ in self.devices})

    @property
    def failed(self) -> list[int]:
        return sorted(set(range(self.nodes)).difference(self.healthy))

    def reaches(self, node: int, later: int) -> bool:
        """Whether `later` is at most `k` nodes further round the circle."""
        return (later - node) % self.nodes <= self.k

    @staticmethod
    def name(device: tuple[int, int]) -> str:
        return f"node{device[0]}.device{device[1]}"


@dataclass(frozen=True, eq=False)
class Topology:
    """Nodes 0 to `size - 1` are the devices, and device r holds rank r. The rest are switches.

    `domains[r]` lists the domains round rank r, outermost first; all ranks have equally many.
    `ring` visits every rank, along physical links where it can.
    `order` has the ranks in the fabric's own numbering of its devices, or is empty if that is rank order.
    `optical` is what a `khop` fabric was lit from.
    """

    spec: str
    kind: str
    nodes: tuple[str, ...] = field(repr=False)
    links: tuple[Link, ...] = field(repr=False)
    domains: tuple[tuple[int, ...], ...] = field(repr=False)
    ring: tuple[int, ...] = field(repr=False)
    ports: tuple[Port, ...] = field(default=(), repr=False)
    order: tuple[int, ...] = field(default=(), repr=False)
    optical: OpticalDomain | None = field(default=None, repr=False)

    @property
    def size(self) -> int:
        return len(self.domains)

    def by_domain(self, ranks: Sequence[int], level: int) -> list[list[int]]:
        """These ranks, grouped by their domain at a level. Below the last level, each rank is its own."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for rank in ranks:
            groups.setdefault((*self.domains[rank], rank)[: level + 1], []).append(rank)
        return list(groups.values())

    def resources(self, route: Sequence[int]) -> list[tuple[int, float]]:
        """The links of a route and their ports, each with its rate. Ports are numbered after all links."""
        links, ports = self.links, self.ports
        held = [(link, links[link].bytes_per_second) for link in route]
        return held + [(len(links) + p, ports[p].bytes_per_second) for link in route for p in links[link].ports]


def hops(ring: Sequence[int]) -> list[tuple[int, int]]:
    """Each member of a ring with the next one. A ring of one has no hops."""
    return list(zip(ring, (*ring[1:], *ring[:1]))) if len(ring) > 1 else []
