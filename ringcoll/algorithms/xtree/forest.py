"""Grows one broadcast tree a chunk, all together in time, so that no link or port is asked for twice at once.

Sets of chunks are bit sets. Member i starts with the chunks from `i * chunks` on.
"""

from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush
from math import ceil
from random import Random
from typing import NamedTuple

from ringcoll.algorithms.xtree.hops import Hop

_SEARCH_WORK = 120_000  # chunks times hops over all attempts; more find the last step oftener, and start slower
_MOST_ATTEMPTS = 24
_DETOUR = 2  # a hop leaves a chunk to a path that is this many times faster

Inlet = list[Hop]  # hops that end in one link, so that only one of them can deliver at a time


class Delivery(NamedTuple):
    """An edge of a chunk's tree, and the tick at which the chunk sets out on it."""

    start: int
    chunk: int
    hop: Hop

    @property
    def end(self) -> int:
        return self.start + self.hop.ticks


def grow_forest(hops: list[Hop], size: int, chunks: int) -> list[Delivery]:
    """The all-gather, in order of time, that ends first among a few which break ties differently."""
    receivers, bound = _receivers(hops, size), _intake_bound(hops, size, chunks)
    attempts = min(_MOST_ATTEMPTS, 1 + _SEARCH_WORK // (size * chunks * len(hops)))
    forests = []
    for seed in range(attempts):
        growth = _Growth(size, chunks, Random(seed))
        forests.append((growth.run(receivers), growth.transfers))
        if forests[-1][0] <= bound:
            break
    return min(forests, key=lambda forest: forest[0])[1]


class _Receiver(NamedTuple):
    """A member's inlets of one speed. They take no chunk that one of the members `near` it will have."""

    member: int
    inlets: list[Inlet]
    near: list[int]


def _receivers(hops: list[Hop], size: int) -> list[_Receiver]:
    """The slowest come first, as they set the pace and must not find their ports taken."""
    inlets: dict[tuple[int, int], dict[int, Inlet]] = defaultdict(lambda: defaultdict(list))
    entering: list[list[tuple[int, int]]] = [[] for _ in range(size)]
    for hop in hops:
        inlets[hop.ticks, hop.target][hop.route[-1]].append(hop)
        entering[hop.target].append((hop.ticks, hop.source))
    for edges in entering:
        edges.sort()
    return [
        _Receiver(member, list(inlets[ticks, member].values()), _within(entering, member, ticks / _DETOUR))
        for ticks, member in sorted(inlets, reverse=True)
    ]


def _within(entering: list[list[tuple[int, int]]], member: int, radius: float) -> list[int]:
    """The members from which this one is less than `radius` ticks away."""
    found, frontier = set(), [(0, member)]
    while frontier:
        distance, node = heappop(frontier)
        if node not in found:
            found.add(node)
            for ticks, source in entering[node]:
                if distance + ticks >= radius:
                    break
                heappush(frontier, (distance + ticks, source))
    return sorted(found)


def _intake_bound(hops: list[Hop], size: int, chunks: int) -> int:
    """No forest ends sooner: some inlet of each member takes at least an even share of the chunks."""
    inlets = [len({hop.route[-1] for hop in hops if hop.target == member}) for member in range(size)]
    return ceil((size - 1) * chunks / min(inlets)) * min(dict(hop.holds)[hop.route[-1]] for hop in hops)


class _Growth:
    def __init__(self, size: int, chunks: int, random: Random) -> None:
        self.random, self.count = random, size * chunks
        self.held = [(1 << chunks) - 1 << member * chunks for member in range(size)]
        self.promised = list(self.held)  # held, or on the way
        self.copies = [1] * self.count  # by chunk: the members to which it is promised
        self.by_copies = [0, (1 << self.count) - 1] + [0] * (size - 1)
        self.free_at: dict[int, int] = defaultdict(int)  # by link or port
        self.arrivals: dict[int, list[Delivery]] = {0: []}  # by each tick at which something comes free
        self.transfers: list[Delivery] = []

    def run(self, receivers: list[_Receiver]) -> int:
        """Grow the trees, and return the tick at which the last is whole."""
        while self.arrivals:
            now = min(self.arrivals)
            for _, chunk, hop in self.arrivals.pop(now):
                self.held[hop.target] |= 1 << chunk
            for receiver in receivers:
                self._fill(receiver, now)
        return now

    def _fill(self, receiver: _Receiver, now: int) -> None:
        """Match a member's idle inlets to chunks that it lacks."""
        wanted = (1 << self.count) - 1 & ~_union(self.promised[member] for member in receiver.near)
        if not wanted:
            return
        inlets = [
            [hop for hop in inlet if self.held[hop.source] & wanted and self._is_idle(hop, now)]
            for inlet in receiver.inlets
        ]
        offers = [_union(self.held[hop.source] for hop in inlet) & wanted for inlet in inlets]
        for inlet, chunk in self._match(offers).items():
            senders = [hop for hop in inlets[inlet] if self.held[hop.source] >> chunk & 1 and self._is_idle(hop, now)]
            if senders:  # unless another inlet has just taken a port that they share
                self._start(Delivery(now, chunk, senders[self._below(len(senders))]))

    def _match(self, offers: list[int]) -> dict[int, int]:
        """A largest matching of inlets to the chunks that they offer, and among those one of the rarest chunks."""
        matched: dict[int, int] = {}
        full: set[int] = set()  # inlets through which no further chunk can be fitted in
        candidates, copies = _union(iter(offers)), 1
        while candidates and len(matched) < len(offers):
            while not (rarest := candidates & self.by_copies[copies]):
                copies += 1
            chunk, tried = self._any_of(rarest), set(full)
            candidates &= ~(1 << chunk)
            if not _augment(chunk, offers, matched, tried):
                full = tried
                candidates &= _union(offer for inlet, offer in enumerate(offers) if inlet not in full)
        return matched

    def _start(self, transfer: Delivery) -> None:
        now, chunk, hop = transfer
        self.transfers.append(transfer)
        self.promised[hop.target] |= 1 << chunk
        self.by_copies[self.copies[chunk]] ^= 1 << chunk
        self.copies[chunk] += 1
        self.by_copies[self.copies[chunk]] ^= 1 << chunk
        for resource, ticks in hop.holds:
            self.free_at[resource] = now + ticks
            self.arrivals.setdefault(now + ticks, [])
        self.arrivals[transfer.end].append(transfer)

    def _is_idle(self, hop: Hop, now: int) -> bool:
        return all(self.free_at[resource] <= now for resource, _ in hop.holds)

    def _any_of(self, chunks: int) -> int:
        """The first of these chunks from a random place on, wrapping round."""
        skip = self._below(self.count)
        later = chunks >> skip << skip or chunks
        return (later & -later).bit_length() - 1

    def _below(self, limit: int) -> int:
        return int(self.random.random() * limit)  # the one method whose sequence every Python version keeps


def _augment(chunk: int, offers: list[int], matched: dict[int, int], tried: set[int]) -> bool:
    """Find an inlet for a chunk, moving matched chunks to other inlets if need be."""
    for inlet, offer in enumerate(offers):
        if inlet not in tried and offer >> chunk & 1:
            tried.add(inlet)
            if inlet not in matched or _augment(matched[inlet], offers, matched, tried):
                matched[inlet] = chunk
                return True
    return False


def _union(sets: Iterator[int]) -> int:
    union = 0
    for bits in sets:
        union |= bits
    return union
