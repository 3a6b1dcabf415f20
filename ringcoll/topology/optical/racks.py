"""Where an optical domain's nodes stand, and which of them to make data-parallel peers."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

DEFAULT_RACK_NODES = 4
DEFAULT_AGGREGATION_RACKS = 64

Column = tuple[int, ...]  # peers: one node of each sub-line
Constraint = tuple[int, ...]  # racks at which all sub-lines start level again


@dataclass(frozen=True)
class Racks:
    """The line is folded into sub-lines that each pass once through all the racks, one node a rack."""

    nodes: int
    rack_nodes: int = DEFAULT_RACK_NODES
    aggregation_racks: int = DEFAULT_AGGREGATION_RACKS

    @property
    def count(self) -> int:
        return -(-self.nodes // self.rack_nodes)

    @property
    def starts(self) -> range:
        """The first node of each sub-line."""
        return range(0, self.nodes, self.count)

    def rack(self, node: int) -> int:
        return node % self.count

    def aggregation(self, node: int) -> int:
        return self.rack(node) // self.aggregation_racks


def constraints(racks: Racks, healthy: Collection[int]) -> list[Constraint]:
    """Most valuable first: each border between aggregation domains, then each run of intact racks, longest first."""
    borders = range(racks.aggregation_racks, racks.count, racks.aggregation_racks)
    grouped = groupby(range(racks.count), lambda rack: all(start + rack in healthy for start in racks.starts))
    runs = sorted((list(run) for intact, run in grouped if intact), key=len, reverse=True)
    return [*((border,) for border in borders), *((run[0], run[-1] + 1) for run in runs)]


def columns(racks: Racks, healthy: Collection[int], k: int, kept: Sequence[Constraint]) -> list[Column]:
    """Peers in line order. None stand on both sides of a kept constraint, and the nodes that this strands idle."""
    marks = sorted({0, racks.count}.union(*kept))
    found: list[Column] = []
    for first, end in pairwise(marks):
        lines = [[rack for rack in range(first, end) if start + rack in healthy] for start in racks.starts]
        found += [tuple(start + rack for start, rack in zip(racks.starts, level)) for level in _level(lines, k)]
    return found


def _level(lines: list[list[int]], k: int) -> Iterator[list[int]]:
    """A rack from each line, as often as the shortest has one. The others skip their spare ones to keep up."""
    cursors = [0] * len(lines)
    for needed in range(min(map(len, lines)), 0, -1):
        front = max(line[cursor] for line, cursor in zip(lines, cursors))
        for index, line in enumerate(lines):
            cursor = cursors[index]
            limit = min(front, (line[cursor - 1] if cursor else line[0] - 1) + k)
            while len(line) - cursors[index] > needed and line[cursors[index] + 1] <= limit:
                cursors[index] += 1
        yield [line[cursor] for line, cursor in zip(lines, cursors)]
        cursors = [cursor + 1 for cursor in cursors]
