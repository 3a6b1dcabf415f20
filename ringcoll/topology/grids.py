"""Chiplet grids and the rings through them. Devices are numbered row by row."""

from collections.abc import Sequence
from itertools import pairwise

from ringcoll.topology.graph import Link, Topology, hops
from ringcoll.topology.kinds import Wire, cable

Cell = tuple[int, int]  # row, column

# A grid with two odd sides has no cycle, so its ring grows from a corner block with one longer hop.
# In the figure of eight that hop, from the last cell to the first, has two cables to itself.
_EIGHT = (6, 11, 10, 5, 0, 1, 2, 7, 12, 13, 14, 9, 4, 3, 8)  # 3x5
_DIAGONAL = (0, 1, 2, 5, 8, 7, 6, 3, 4)  # 3x3
_SKIP = (0, 2, 1, 4, 5, 8, 7, 6, 3)  # 3x3; the first hop is a link of an EquiMesh's top side


def mesh(spec: str, rows: int, columns: int, wire: Wire) -> Topology:
    return _grid(spec, "mesh", rows, columns, wire, [], _mesh_ring(rows, columns))


def torus(spec: str, rows: int, columns: int, wire: Wire) -> Topology:
    """A mesh whose rows and columns close. Where one has two devices, they share two cables."""
    across, down = _lines(rows, columns)
    wraps = [link for line in across + down if len(line) > 1 for link in cable(line[-1], line[0], wire)]
    ring = _snake(rows, columns) if rows % 2 and columns % 2 else _mesh_ring(rows, columns)
    return _grid(spec, "torus", rows, columns, wire, wraps, ring)


def equimesh(spec: str, rows: int, columns: int, wire: Wire) -> Topology:
    """A mesh with a one-way folded ring along each side, so that every device has four links each way."""
    across, down = _lines(rows, columns)
    sides = [_fold(across[0]), _fold(down[-1]), _fold(across[-1])[::-1], _fold(down[0])[::-1]]
    folded = [Link(a, b, *wire) for side in sides for a, b in hops(side)]
    if min(rows, columns) == 1:
        ring = [divmod(device, columns) for device in _fold(range(rows * columns))]
    elif rows % 2 and columns % 2:
        ring = _grow(_SKIP, 3, rows, columns)
    else:
        ring = _mesh_ring(rows, columns)
    return _grid(spec, "equimesh", rows, columns, wire, folded, ring)


def _grid(spec: str, kind: str, rows: int, columns: int, wire: Wire, extra: list[Link], ring: list[Cell]) -> Topology:
    across, down = _lines(rows, columns)
    links = [link for line in across + down for a, b in pairwise(line) for link in cable(a, b, wire)]
    nodes = tuple(f"row{row}.column{column}" for row in range(rows) for column in range(columns))
    order = [row * columns + column for row, column in ring]
    first = order.index(0)
    return Topology(spec, kind, nodes, (*links, *extra), ((),) * len(nodes), (*order[first:], *order[:first]))


def _lines(rows: int, columns: int) -> tuple[list[range], list[range]]:
    """The devices of each row, and of each column."""
    size = rows * columns
    across = [range(start, start + columns) for start in range(0, size, columns)]
    return across, [range(start, size, columns) for start in range(columns)]


def _fold(line: Sequence[int]) -> list[int]:
    """0, 2, 4, ..., 3, 1."""
    return [*line[::2], *reversed(line[1::2])]


def _transposed(cells: list[Cell]) -> list[Cell]:
    return [(column, row) for row, column in cells]


def _snake(rows: int, columns: int) -> list[Cell]:
    """To and fro along the rows, then home up the first column. It closes on a torus, or if `rows` is even."""
    body = [(row, column) for row in range(rows) for column in range(1, columns)[:: -1 if row % 2 else 1]]
    return [(0, 0), *body, *((row, 0) for row in range(rows - 1, 0, -1))]


def _mesh_ring(rows: int, columns: int) -> list[Cell]:
    if min(rows, columns) == 1:
        return [divmod(device, columns) for device in range(rows * columns)]
    if rows % 2 == 0:
        return _snake(rows, columns)
    if columns % 2 == 0 or columns < rows:
        return _transposed(_mesh_ring(columns, rows))
    return _grow(_EIGHT, 5, rows, columns) if columns >= 5 else _grow(_DIAGONAL, 3, rows, columns)


def _grow(block: Sequence[int], width: int, rows: int, columns: int) -> list[Cell]:
    """Extend a ring through a corner block of three rows over the rest of a grid with odd sides."""
    ring = [divmod(device, width) for device in block]
    if columns > width:
        ring = _splice(ring, [(row, width + column) for row, column in _mesh_ring(3, columns - width)], (0, 1))
    if rows > 3:
        ring = _splice(ring, [(3 + row, column) for row, column in _mesh_ring(rows - 3, columns)], (1, 0))
    return ring


def _splice(ring: list[Cell], other: list[Cell], shift: Cell) -> list[Cell]:
    """Join two rings where a hop of `other` runs beside one of `ring`, `shift` away."""
    position = {(row - shift[0], column - shift[1]): index for index, (row, column) in enumerate(other)}
    for index, (a, b) in enumerate(pairwise(ring), 1):
        if a in position and b in position:
            for step in (1, -1):
                if (position[b] + step) % len(other) == position[a]:
                    detour = [other[(position[a] + step * count) % len(other)] for count in range(len(other))]
                    return ring[:index] + detour + ring[index:]
    raise AssertionError("the blocks of a grid always meet along a hop")
