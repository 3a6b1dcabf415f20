"""Packs pairs of reduce and broadcast trees so that the busiest link or port carries as little as it can.

A resource's price is a high power of its load. Each tree is grown along the cheapest hops, then torn
up and grown again among the others. All arithmetic is on integers, so every rank gets the same trees.
"""

from collections import defaultdict
from heapq import heappop, heappush
from typing import NamedTuple

from ringcoll.algorithms.xtree.hops import Hop, transposed

_PASSES = 4  # more even out the loads a little further, and start slower
_POWER = 8  # higher looks more at the busiest link alone, and less at those about to be
_DEPTH_SCALE = 4  # a hop this deep costs double; smaller gives shallower trees, and less even loads

Tree = list[Hop]  # each hop leads away from the root, and comes after the one that reaches its source


class TreePair(NamedTuple):
    """A chunk is reduced up one tree, which lies in the transposed graph, and broadcast down the other."""

    up: Tree
    down: Tree


def pack_trees(hops: list[Hop], size: int, chunks: int) -> list[TreePair]:
    """A pair for each chunk, where member i is the root of the chunks from `i * chunks` on."""
    graphs = [_by_source(graph, size) for graph in (transposed(hops), hops)]
    loads: dict[int, int] = defaultdict(int)  # by link or port, in ticks
    pairs = [TreePair([], []) for _ in range(size * chunks)]
    for _ in range(_PASSES):
        for chunk, pair in enumerate(pairs):
            for tree, leaving in zip(pair, graphs):
                for hop in tree:
                    _charge(loads, hop, -1)
                tree[:] = _cheapest_tree(leaving, chunk // chunks, loads)
    return pairs


def _by_source(hops: list[Hop], size: int) -> list[list[Hop]]:
    leaving: list[list[Hop]] = [[] for _ in range(size)]
    for hop in hops:
        leaving[hop.source].append(hop)
    return leaving


def _cheapest_tree(leaving: list[list[Hop]], root: int, loads: dict[int, int]) -> Tree:
    """Prim's method, which charges each hop to `loads` as it is taken."""
    tree: Tree = []
    depths: dict[int, int] = {}
    frontier: list[tuple[int, Hop]] = []

    def price(hop: Hop) -> int:
        rise = sum((loads[resource] + ticks) ** _POWER - loads[resource] ** _POWER for resource, ticks in hop.holds)
        return rise * (_DEPTH_SCALE + depths[hop.source])

    def reach(member: int, depth: int) -> None:
        depths[member] = depth
        for hop in leaving[member]:
            if hop.target not in depths:
                heappush(frontier, (price(hop), hop))

    reach(root, 0)
    while len(depths) < len(leaving):
        quoted, hop = heappop(frontier)
        if hop.target in depths:
            continue
        if (current := price(hop)) > quoted:  # the tree has since taken a hop that shares a port with it
            heappush(frontier, (current, hop))
            continue
        tree.append(hop)
        _charge(loads, hop, 1)
        reach(hop.target, depths[hop.source] + 1)
    return tree


def _charge(loads: dict[int, int], hop: Hop, chunks: int) -> None:
    for resource, ticks in hop.holds:
        loads[resource] += chunks * ticks
