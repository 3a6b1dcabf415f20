"""The links that a message crosses between two ranks."""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush

from ringcoll.errors import TopologyError
from ringcoll.topology.graph import Topology

SWITCHED = -1  # the channel that takes a dark link to its peer, where there is one
_SEARCHES = 64  # kept for reuse; callers ask for one source's routes together


class Router:
    """Neighbours use their own link, and the channel picks among parallel ones.

    Other routes pass through as few devices as they can, and then over the fastest links.
    """

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self._direct: dict[tuple[int, int], list[int]] = defaultdict(list)
        self._leaving: list[list[int]] = [[] for _ in topology.nodes]
        self._dark: dict[tuple[int, int], int] = {}
        for index, link in enumerate(topology.links):
            if link.switch_seconds:
                self._dark[link.source, link.target] = index
                continue
            self._direct[link.source, link.target].append(index)
            self._leaving[link.source].append(index)
        self._searches: dict[int, tuple[dict[int, int], Iterator[int]]] = {}

    def route(self, source: int, target: int, channel: int = 0) -> tuple[int, ...]:
        """Indices into the topology's links."""
        if channel == SWITCHED and (source, target) in self._dark:
            return (self._dark[source, target],)
        if parallel := self._direct.get((source, target)):
            return (parallel[channel % len(parallel)],)
        if source not in self._searches:
            if len(self._searches) >= _SEARCHES:
                self._searches.clear()
            entered_by: dict[int, int] = {}
            self._searches[source] = entered_by, self._search(source, entered_by)
        entered_by, search = self._searches[source]
        if target not in entered_by and target not in search:
            names = self.topology.nodes
            raise TopologyError(f"{self.topology.spec}: no route from {names[source]} to {names[target]}; add a link")
        route = []
        while target != source:
            route.append(entered_by[target])
            target = self.topology.links[route[-1]].source
        return tuple(reversed(route))

    def _search(self, source: int, entered_by: dict[int, int]) -> Iterator[int]:
        """Dijkstra's search, which yields each node as it is settled and goes only as far as it is asked."""
        links = self.topology.links
        frontier = [(0, 0.0, 0, source, -1)]
        while frontier:
            relays, cost, _, node, link = heappop(frontier)
            if node in entered_by:
                continue
            entered_by[node] = link
            yield node
            relays += node < self.topology.size
            for index in self._leaving[node]:
                if links[index].target not in entered_by:
                    # Among equal routes the longest stride comes last, so on a grid rows go before columns.
                    stride = abs(links[index].target - node)
                    seconds = cost + 1 / links[index].bytes_per_second
                    heappush(frontier, (relays, seconds, -stride, links[index].target, index))
