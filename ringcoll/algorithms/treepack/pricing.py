"""The cheapest spanning tree from each rank, at given prices for the links."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse.csgraph import dijkstra

from ringcoll.algorithms.spanning import UP, Tree
from ringcoll.topology.matrices import Matrices, shortest_arcs


class Closure:
    """`costs[a, b]` is the price of the cheapest path from parent a to child b, through switches only."""

    def __init__(self, matrices: Matrices, prices: np.ndarray, phase: bool) -> None:
        self._nodes, size, lit = matrices.node_count, matrices.size, np.flatnonzero(matrices.is_lit)
        starts, ends = (matrices.sources[lit], matrices.targets[lit])[:: -1 if phase is UP else 1]
        ends = np.where(ends < size, ends + self._nodes, ends)  # a path ends at a copy of a rank, which leads nowhere
        arcs, kept = shortest_arcs(starts, ends, prices[lit], self._nodes + size)
        self._link = dict(zip(zip(starts[kept].tolist(), ends[kept].tolist()), lit[kept].tolist()))
        distances, before = dijkstra(arcs, indices=np.arange(size), return_predecessors=True)
        self.costs, self._before = distances[:, self._nodes :], before.tolist()
        np.fill_diagonal(self.costs, np.inf)

    def tree(self, parents: np.ndarray, root: int) -> Tree:
        children: list[list[int]] = [[] for _ in parents]
        for child, parent in enumerate(parents.tolist()):
            children[parent] += [child] * (child != root)
        order, links = [root], []
        for parent in order:
            order += children[parent]
            links += [link for child in children[parent] for link in [*self._backwards(parent, child)][::-1]]
        return tuple(links)

    def _backwards(self, parent: int, child: int) -> Iterator[int]:
        node = child + self._nodes
        while node != parent:
            yield self._link[self._before[parent][node], node]
            node = self._before[parent][node]


def arborescence(costs: np.ndarray, root: int) -> np.ndarray:
    """Each node's parent in the cheapest tree, by Chu, Liu and Edmonds. The root is its own.

    Every node takes its cheapest way in. Each cycle that this makes becomes one node of a smaller problem, which is
    entered at the price above what the cycle already pays.
    """
    count = len(costs)
    parents = costs.argmin(axis=0)
    parents[root] = root
    least, far = np.arange(count), parents
    for _ in range(count.bit_length()):
        least, far = np.minimum(least, least[far]), far[far]
    if (far == root).all():
        return parents
    merged = np.arange(count)
    merged[far] = least[far]  # `far` now holds just the nodes of the cycles
    merged = np.unique(merged, return_inverse=True)[1]
    extra = costs - np.where(np.arange(count) == root, 0, costs[parents, np.arange(count)])
    extra[merged[:, None] == merged] = np.inf
    order = np.argsort(merged, kind="stable")
    firsts = np.searchsorted(merged[order], np.arange(merged.max() + 1))
    smaller = np.minimum.reduceat(np.minimum.reduceat(extra[order][:, order], firsts, 0), firsts, 1)
    allowed = np.where(merged[:, None] == arborescence(smaller, merged[root])[merged], extra, np.inf)
    entries = np.lexsort((allowed.min(axis=0), merged))[firsts]
    parents[entries] = allowed.argmin(axis=0)[entries]
    parents[root] = root
    return parents
