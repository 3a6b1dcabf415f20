"""One fabric inside each device of another."""

from ringcoll.topology.graph import MAX_DEVICES, MAX_LINKS, Link, Port, Topology, hops


def nest(outer: Topology, inner: Topology, shared: bool = False) -> Topology:
    """Replace each device of `outer` with a copy of `inner`, which becomes a domain.

    Every device of a copy gets the links of the device it replaces, so a link between two copies joins
    like-numbered devices. If `shared`, the links made from one link share its rate. Raises `ValueError` if too large.
    """
    size = outer.size * inner.size
    if size > MAX_DEVICES:
        raise ValueError(f"{size:,} devices pass the limit of {MAX_DEVICES:,}; use smaller levels")
    if (count := outer.size * len(inner.links) + inner.size * len(outer.links)) > MAX_LINKS:
        raise ValueError(f"{count:,} links pass the limit of {MAX_LINKS:,}; use smaller levels")
    prefixes = [name.replace("device", "domain") for name in outer.nodes[: outer.size]]
    nodes = [f"{prefix}.{name}" for prefix in prefixes for name in inner.nodes[: inner.size]]
    nodes += outer.nodes[outer.size :]
    links, ports = _outer_links(outer, inner.size, shared)
    for copy, prefix in enumerate(prefixes):
        label = [*range(copy * inner.size, (copy + 1) * inner.size)]
        label += range(len(nodes), len(nodes) + len(inner.nodes) - inner.size)
        nodes += [f"{prefix}.{name}" for name in inner.nodes[inner.size :]]
        for link in inner.links:
            used = tuple(len(ports) + port for port in link.ports)
            links.append(link._replace(source=label[link.source], target=label[link.target], ports=used))
        ports += [port._replace(name=f"{prefix}.{port.name}") for port in inner.ports]
    domains, ring = _domains(outer, inner), _ring(outer, inner)
    return Topology(outer.spec, "nested", tuple(nodes), tuple(links), domains, ring, tuple(ports))


def _outer_links(outer: Topology, members: int, shared: bool) -> tuple[list[Link], list[Port]]:
    def label(node: int, member: int) -> int:
        return node * members + member if node < outer.size else node + outer.size * (members - 1)

    links, ports = [], list(outer.ports)
    for link in outer.links:
        source, target, used = link.source, link.target, link.ports
        copies = members if min(source, target) < outer.size else 1
        if shared and copies > 1:
            used += (len(ports),)
            ports.append(Port(f"{outer.nodes[source]}>{outer.nodes[target]}", link.bytes_per_second))
        for member in range(copies):
            links.append(link._replace(source=label(source, member), target=label(target, member), ports=used))
    return links, ports


def _domains(outer: Topology, inner: Topology) -> tuple[tuple[int, ...], ...]:
    """No two domains of a level have the same number."""
    counts = [max(level) + 1 for level in zip(*inner.domains)]
    return tuple(
        (*around, copy, *(copy * count + domain for count, domain in zip(counts, inside)))
        for copy, around in enumerate(outer.domains)
        for inside in inner.domains
    )


def _ring(outer: Topology, inner: Topology) -> tuple[int, ...]:
    """Where cables join the copies, every second one runs backwards, so that it starts at the device the last left."""
    cabled = {link[:2] for link in outer.links if not link.switch_seconds}.issuperset(hops(outer.ring))
    arcs = {link[:2] for link in inner.links if not link.switch_seconds}
    turn = cabled and all(hop[::-1] in arcs for hop in hops(inner.ring) if hop in arcs)
    return tuple(
        copy * inner.size + member
        for position, copy in enumerate(outer.ring)
        for member in inner.ring[:: -1 if turn and position % 2 else 1]
    )
