"""A fabric as arrays, for the compiled loops and for SciPy. Ports are numbered after the links."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ringcoll.kernels.dialect.records import pack
from ringcoll.kernels.graphs.tables import Graph, LinkRow, table
from ringcoll.topology.graph import Topology


class Matrices:
    """`rates` has each link's, within its ports' limits. `byte_seconds` is by link or port."""

    def __init__(self, topology: Topology) -> None:
        links, self.size, self.node_count = topology.links, topology.size, len(topology.nodes)
        self.sources, self.targets = np.array([link[:2] for link in links], np.int64).reshape(-1, 2).T
        rates = [link.bytes_per_second for link in links]
        self.byte_seconds = 1 / np.array(rates + [port.bytes_per_second for port in topology.ports])
        self.latencies = np.array([link.latency_seconds for link in links], float)
        self.message_seconds = np.array([link.gap_seconds + link.switch_seconds for link in links], float)
        self.is_lit = np.array([not link.switch_seconds for link in links], bool)
        self._ports = np.array([len(links) + port for link in links for port in link.ports], np.int64)
        self._port_ends = np.cumsum([0, *(len(link.ports) for link in links)])
        self._users = np.repeat(np.arange(len(links)), np.diff(self._port_ends))
        self.rates = np.array(rates, float)
        np.minimum.at(self.rates, self._users, 1 / self.byte_seconds[self._ports])

    @cached_property
    def graph(self) -> Graph:
        rates = self.rates * self.is_lit
        _, bundle = np.unique(self.sources * self.node_count + self.targets, return_inverse=True)
        links = table(
            LinkRow,
            len(rates),
            source=self.sources,
            target=self.targets,
            latency_seconds=self.latencies,
            message_seconds=self.message_seconds,
            rate=rates,
            bundle_rate=np.bincount(bundle, rates)[bundle],
            first_port=self._port_ends[:-1],
            end_port=self._port_ends[1:],
        )
        counts = {"link_count": len(links), "device_count": self.size, "node_count": self.node_count}
        return pack(Graph, links=links, ports=self._ports, byte_seconds=self.byte_seconds, **counts)

    def with_ports(self, by_link: np.ndarray) -> np.ndarray:
        """What the links carry, and then what that makes each port carry."""
        totals = np.bincount(self._ports, by_link[self._users], len(self.byte_seconds)).astype(float)
        totals[: len(by_link)] = by_link
        return totals

    def link_prices(self, prices: np.ndarray) -> np.ndarray:
        """What a byte pays on each link, at these prices for a second of each link or port."""
        per_byte, count = prices * self.byte_seconds, len(self.rates)
        return per_byte[:count] + np.bincount(self._users, per_byte[self._ports], count)

    @cached_property
    def occupancy(self) -> Any:
        """A sparse matrix: the seconds of each link or port that a byte on each link takes."""
        from scipy.sparse import csr_array

        links = np.arange(len(self.rates))
        rows, columns = np.concatenate([links, self._ports]), np.concatenate([links, self._users])
        return csr_array((self.byte_seconds[rows], (rows, columns)), (len(self.byte_seconds), len(links)))


matrices_of = lru_cache(maxsize=8)(Matrices)


def shortest_arcs(sources: np.ndarray, targets: np.ndarray, lengths: np.ndarray, nodes: int) -> tuple[Any, np.ndarray]:
    """A sparse matrix of the shortest of each set of parallel arcs, and which arcs those are."""
    from scipy.sparse import csr_array

    order = np.argsort(lengths, kind="stable")
    kept = order[np.unique((sources * nodes + targets)[order], return_index=True)[1]]
    ends = sources[kept].astype(np.int32), targets[kept].astype(np.int32)
    return csr_array((lengths[kept], ends), (nodes, nodes)), kept
