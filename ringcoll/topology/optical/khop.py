"""K-hop optical domains: which links to light so that one ring joins the healthy devices."""

from collections.abc import Sequence
from itertools import combinations, groupby, pairwise

from ringcoll.topology.graph import Link, OpticalDomain, Port, Topology, hops
from ringcoll.topology.kinds import Wire, cable

_SHORTEST_SWITCH_SECONDS = 1e-15  # a link that takes no time to switch would count as lit


def stretches(optical: OpticalDomain) -> list[list[int]]:
    """The runs of healthy nodes that lit links can join. A run may pass round from the last node to the first."""
    healthy = optical.healthy
    starts = [i for i, node in enumerate(healthy) if not optical.reaches(healthy[i - 1], node)] or [0]
    return [(healthy * 2)[start:end] for start, end in pairwise([*starts, starts[0] + len(healthy)])]


def light(members: Sequence[Sequence[int]], closes: bool) -> tuple[list[int], list[tuple[int, int]]]:
    """The ring through a line of nodes, given as their ranks, and the pairs of ranks that optical links join.

    The ring goes out through half of each node, loops back, and returns through the other half. A lone device in
    mid-line has to relay the way back, so then the ring passes once through each node if the line's ends can meet.
    """
    if closes and any(len(ranks) == 1 for ranks in members[1:-1]):
        pairs = [(members[a][-1], members[b][0]) for a, b in hops(range(len(members)))]
        return [rank for ranks in members for rank in ranks], pairs
    out = [ranks[: (len(ranks) + 1) // 2] for ranks in members]
    back = [ranks[(len(ranks) + 1) // 2 :] for ranks in members]
    pairs = [(a[-1], b[0]) for a, b in pairwise(out)]
    pairs += [(a[0], b[-1]) for a, b in pairwise(half or ranks for half, ranks in zip(back, members))]
    return [rank for half in out + back[::-1] for rank in half], list(dict.fromkeys(pairs))


def khop(spec: str, optical: OpticalDomain) -> Topology:
    """The fabric whose rank r is `optical.devices[r]`, in node order. Raises `ValueError` if the line is split."""
    line, *others = runs = stretches(optical)
    if others:
        raise ValueError(_why_split(optical, runs))
    members = ranks_by_node(optical)
    ring, pairs = light([members[node] for node in line], optical.reaches(line[-1], line[0]))
    pairs += [pair for ranks in members.values() for pair in combinations(ranks, 2)]
    wire = Wire(optical.bytes_per_second, optical.latency_seconds, optical.gap_seconds)
    links = [link for a, b in pairs for link in cable(a, b, wire)]
    names = tuple(optical.name(device) for device in optical.devices)
    ports: tuple[Port, ...] = ()
    if optical.binary:
        links += _dark_links(optical, wire)
        ports = tuple(Port(f"{name}.transceiver", wire.bytes_per_second) for name in names)
    domains = tuple((node,) for node, _ in optical.devices)
    return Topology(spec, "khop", names, tuple(links), domains, tuple(ring), ports, optical=optical)


def ranks_by_node(optical: OpticalDomain) -> dict[int, list[int]]:
    """Each healthy node's ranks, where the devices are in node order."""
    nodes = [node for node, _ in optical.devices]
    return {node: list(ranks) for node, ranks in groupby(range(len(nodes)), nodes.__getitem__)}


def _dark_links(optical: OpticalDomain, wire: Wire) -> list[Link]:
    """From each rank, through its one transceiver, to the like-numbered rank of node XOR 1, 2, 4 and so on."""
    seconds = max(optical.switch_seconds, _SHORTEST_SWITCH_SECONDS)
    return [
        wire.link(rank, (node ^ 1 << bit) * optical.per_node + index, (rank,), seconds)
        for rank, (node, index) in enumerate(optical.devices)
        for bit in range(optical.nodes.bit_length() - 1)
    ]


def _why_split(optical: OpticalDomain, runs: list[list[int]]) -> str:
    count = optical.nodes
    gaps = sorted(((runs[a][-1] + 1) % count, (runs[b][0] - 1) % count) for a, b in hops(range(len(runs))))
    names = [str(first) if first == last else f"{first}-{last}" for first, last in gaps]
    enough = sorted((last - first) % count + 1 for first, last in gaps)[-2] + 1
    return (
        f"the gaps at failed nodes {', '.join(names[:-1])} and {names[-1]} split the line into {len(runs)} stretches, "
        f"as a link skips at most k-1 = {optical.k - 1} nodes; repair all the gaps but one, cable for k={enough}, "
        "or plan rings inside each stretch with ringcoll map --tp"
    )
