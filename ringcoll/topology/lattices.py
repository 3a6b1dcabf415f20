"""Recognises a grid in a graph whose devices are listed row by row."""

from ringcoll.topology.graph import Lattice, Topology

_LEAST_CABLED = 0.75  # of a grid's neighbours; the other links may have been cut

Pairs = set[tuple[int, int]]


def find_lattice(topology: Topology) -> Lattice | None:
    """The grid of two or more dimensions in which every link joins neighbours, or the ends of a line."""
    pairs = {(min(link[:2]), max(link[:2])) for link in topology.links}
    if len(topology.nodes) > topology.size or len(shape := _shape(topology.size, pairs) or ()) < 2:
        return None
    neighbours = sum(topology.size // side * (side - 1) for side in shape)
    return Lattice(shape, tuple(range(topology.size))) if len(pairs) >= _LEAST_CABLED * neighbours else None


def _shape(size: int, pairs: Pairs) -> tuple[int, ...] | None:
    """Try each length of row. The rows must then form a grid among themselves."""
    if size == 1:
        return ()
    for side in (side for side in range(size, 1, -1) if size % side == 0):
        if all(b - a in (1, side - 1) if a // side == b // side else a % side == b % side for a, b in pairs):
            rows = _shape(size // side, {(a // side, b // side) for a, b in pairs if a // side != b // side})
            if rows is not None:
                return (*rows, side)
    return None
