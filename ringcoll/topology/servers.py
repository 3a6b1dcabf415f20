"""Real GPU servers, at their data-sheet rates for each direction."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ringcoll.topology.embedding import find_ring
from ringcoll.topology.graph import Link, Topology
from ringcoll.topology.kinds import Wire, cable, star


class Server(NamedTuple):
    """`cables` has the pairs of devices that so many links join. Without any, each device has a port on a switch."""

    devices: int
    link_bytes_per_second: float
    network_bytes_per_second: float  # of each device
    cables: Mapping[int, tuple[tuple[int, int], ...]] | None = None


_CUBE_MESH = {
    1: ((0, 2), (0, 3), (1, 2), (1, 5), (3, 7), (4, 6), (4, 7), (5, 6)),
    2: ((0, 1), (0, 4), (1, 3), (2, 3), (2, 6), (4, 5), (5, 7), (6, 7)),
}
# Two dies a package, wired as the ForestColl project lists them.
_INFINITY_FABRIC = {
    1: (
        (0, 8), (1, 5), (1, 9), (1, 10), (2, 6), (2, 9), (2, 10), (3, 11),
        (4, 6), (5, 6), (5, 7), (9, 13), (10, 14), (12, 14), (13, 14), (13, 15),
    ),
    2: ((0, 4), (3, 7), (8, 12), (11, 15)),
    4: tuple((die, die + 1) for die in range(0, 16, 2)),
}  # fmt: skip
SERVERS = {
    "dgx1": Server(8, 25e9, 0, _CUBE_MESH),
    "dgx-a100": Server(8, 300e9, 25e9),
    "dgx-h100": Server(8, 450e9, 50e9),
    "mi250": Server(16, 50e9, 16e9, _INFINITY_FABRIC),
}


def servers(spec: str, kind: str, count: int, inside: Wire, outside: Wire) -> Topology:
    """Where there are several, each is a domain, and each device has a port on one switch that joins them."""
    server = SERVERS[kind]
    size, ring = count * server.devices, tuple(range(server.devices))
    nodes = [
        f"server{rank // server.devices}." * (count > 1) + f"device{rank % server.devices}" for rank in range(size)
    ]
    links: list[Link] = []
    for index, first in enumerate(range(0, size, server.devices)):
        for width, pairs in (server.cables or {}).items():
            bundle = inside._replace(bytes_per_second=width * inside.bytes_per_second)
            links += [link for a, b in pairs for link in cable(first + a, first + b, bundle)]
        if not server.cables:
            links += star(range(first, first + server.devices), len(nodes), inside)
            nodes.append(f"server{index}." * (count > 1) + "switch")
    one = Topology(spec, kind, tuple(nodes), tuple(links), ((),) * size, ring)
    if server.cables:
        first_server = tuple(link for link in links if link.source < server.devices)
        ring = find_ring(replace(one, links=first_server, domains=((),) * server.devices))
    if count == 1:
        return replace(one, ring=ring)
    links += star(range(size), len(nodes), outside)
    domains = tuple((rank // server.devices,) for rank in range(size))
    ring = tuple(first + device for first in range(0, size, server.devices) for device in ring)
    return Topology(spec, kind, (*nodes, "network"), tuple(links), domains, ring)
