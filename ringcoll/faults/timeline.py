"""A cluster, its faults, and the periods in which the same nodes are dead."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MAX_NODES = 100_000
MAX_GPUS_PER_NODE = 1024
MAX_FAULTS = 1_000_000
MAX_ENTRIES = 4_000_000  # dead nodes summed over periods; each takes about 100 bytes at the peak


@dataclass(frozen=True)
class Cluster:
    nodes: int
    gpus_per_node: int
    tp: int

    def __post_init__(self) -> None:
        if self.nodes > MAX_NODES or self.gpus_per_node > MAX_GPUS_PER_NODE:
            raise ValueError(f"the cluster passes the limit of {MAX_NODES:,} nodes of {MAX_GPUS_PER_NODE:,} GPUs")
        if self.tp > self.gpus:
            raise ValueError(f"a tensor-parallel group of {self.tp} does not fit in {self.gpus} GPUs; lower --tp")

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node


class Faults(NamedTuple):
    """Fault i keeps `node[i]` dead from day `start[i]` to day `end[i]`. Faults may overlap."""

    node: np.ndarray
    start: np.ndarray
    end: np.ndarray
    days: float


@dataclass(frozen=True)
class Timeline:
    """Entry i says that `node[i]` is dead in `period[i]`. Entries are distinct, and sorted by period, then node."""

    edges: np.ndarray  # period p lasts from day edges[p] to day edges[p + 1]
    dead: np.ndarray  # nodes, by period
    period: np.ndarray
    node: np.ndarray

    def total(self, period: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The sum of the values in each period."""
        return np.bincount(period, values, len(self.dead)).astype(np.int64)


def check_size(amount: float, limit: int, what: str) -> None:
    if amount > limit:
        raise ValueError(f"{amount:,.0f} {what} pass the limit of {limit:,}; replay fewer nodes, faults or days")


def timeline_of(faults: Faults, nodes: int) -> Timeline:
    edges = np.unique(np.concatenate([[0, faults.days], faults.start, faults.end]))
    first = np.searchsorted(edges, faults.start)
    lengths = np.searchsorted(edges, faults.end) - first
    check_size(lengths.sum(), MAX_ENTRIES, "dead nodes, summed over the periods between events,")
    periods = np.arange(lengths.sum()) + np.repeat(first - (lengths.cumsum() - lengths), lengths)
    keys = np.sort(periods * nodes + np.repeat(faults.node, lengths))
    period, node = np.divmod(keys[run_starts(keys)], nodes)
    return Timeline(edges, np.bincount(period, minlength=len(edges) - 1), period, node)


def run_starts(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins. No key is negative."""
    return np.flatnonzero(np.diff(keys, prepend=-1))
