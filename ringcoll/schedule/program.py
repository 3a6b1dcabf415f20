"""The authoring API: an algorithm writes one rank's steps into a `Program`."""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from ringcoll.schedule.spans import DATA, Span
from ringcoll.topology.graph import Path, Topology


class Peer(NamedTuple):
    """Another rank and a channel. A channel delivers messages in the order they were sent."""

    rank: int
    channel: int = 0


class Step(NamedTuple):
    """Fold `reads` from left to right, and give the result to each of `writes`."""

    reads: tuple[Span | Peer, ...]
    writes: tuple[Span | Peer, ...]
    lane: int = 0


@dataclass(frozen=True)
class Group:
    """Ranks that work together, in ring order, as seen by the one at `index`.

    `root` is the index of the member that is the root, in a collective that has one.
    """

    ranks: tuple[int, ...]
    index: int
    channel: int = 0
    root: int = 0

    @property
    def size(self) -> int:
        return len(self.ranks)

    def peer(self, index: int) -> Peer:
        """The member at `index`, modulo the group's size."""
        return Peer(self.ranks[index % len(self.ranks)], self.channel)

    def others(self) -> list[Peer]:
        """Every other member, starting from the right-hand neighbour."""
        return [self.peer(self.index + offset) for offset in range(1, self.size)]

    def subgroup(self, ranks: Iterable[int], root: int = 0) -> "Group":
        """The group of these ranks, in this order. The calling rank must be one of them."""
        members = tuple(ranks)
        return Group(members, members.index(self.ranks[self.index]), self.channel, root)

    def in_rank_order(self) -> "Group":
        """The same ranks from the lowest to the highest, which is the order in which a scan must fold."""
        ranks = sorted(self.ranks)
        return self.subgroup(ranks, ranks.index(self.ranks[self.root]))

    def on_channel(self, channel: int) -> "Group":
        """The same ranks on another channel, for a lane that runs beside this one."""
        return replace(self, channel=channel)


class Program:
    """One rank's steps. A read sees what the steps written before it have left in the span.

    `chunks` is the number of chunks a rank that the user asked for, or None. Only algorithms that
    have such a choice look at it.
    """

    def __init__(self, rank: int, topology: Topology, chunks: int | None = None) -> None:
        self.rank = rank
        self.topology = topology
        self.chunks = chunks
        self.steps: list[Step] = []
        self.paths: dict[Peer, Path] = {}
        self._lane = 0
        self._lanes = count(1)
        self._buffers = count(DATA + 1)

    def step(self, reads: Iterable[Span | Peer], writes: Iterable[Span | Peer]) -> None:
        """Add a step to this lane. Reading a peer receives, and writing one sends without waiting."""
        self.steps.append(Step(tuple(reads), tuple(writes), self._lane))

    def route(self, peer: Peer, links: Iterable[int]) -> None:
        """Send to this peer and channel over these links, which are places in `topology.links`, and over no others."""
        path = tuple(links)
        if not self.topology.joins(path, self.rank, peer.rank):
            raise ValueError(f"the links {list(path)} do not lead from rank {self.rank} to rank {peer.rank}")
        self.paths[peer] = path

    def lane(self) -> "Program":
        """A new lane of this program. It waits for other lanes only where they touch the same span."""
        lane = copy(self)
        lane._lane = next(self._lanes)
        return lane

    def scratch(self, like: Span) -> Span:
        """A new, empty span with the size of `like`."""
        return Span(next(self._buffers), like.ranges)


Builder = Callable[[Program, Group, Span], None]
