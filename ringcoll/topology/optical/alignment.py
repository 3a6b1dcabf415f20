"""Which nodes to make data-parallel peers, so that few of them stand in different racks.

A column is one node of each sub-line, and a run of columns makes one ring on each. A rack with no fault gives a column
for nothing. The spare nodes of two damaged racks give one more, and since cables reach both ways, a ring can step back
or ahead to fetch it. A shortest-path search over the racks finds the cheapest columns for every count of them at once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import reduce
from itertools import permutations
from operator import and_, or_
from typing import NamedTuple

import numpy as np

from ringcoll.topology.optical.racks import Racks

_FARTHEST = 5  # racks in one hop; longer cables would widen the search more than they help it
_KEPT = 10  # states among those with equally many nodes left; more come a little nearer to the bound, and take longer
_MOST_CELLS = 40_000_000  # costs held at once
_HOP = 16  # the cost of a hop between racks, where one between aggregation domains costs 1 more
_NEVER = 1 << 29

Column = tuple[int, ...]  # a rack for each sub-line


class _State(NamedTuple):
    """`last` is empty between two runs. `free` has each sub-line's unused racks, as bits."""

    last: Column
    free: tuple[int, ...]


class Alignment:
    """For runs of `length` columns, up to `most` in all. When states are compared, a column is worth so many hops."""

    def __init__(self, racks: Racks, healthy: Collection[int], k: int, length: int, most: int, worth: int) -> None:
        self._racks, self._reach, self._length = racks, min(k, _FARTHEST), length
        lines = (sum(1 << rack for rack in range(racks.count) if start + rack in healthy) for start in racks.starts)
        start, self._end = _State((), tuple(lines)), _State((), (0,) * len(racks.starts))
        self._costs = {start: np.where(np.arange(most + 1), _NEVER, 0).astype(np.int32)}  # by columns so far
        self._ways: dict[_State, list[tuple[_State, Column, int]]] = defaultdict(list)
        self._layers: dict[tuple[int, bool], list[_State]] = defaultdict(list)
        self._layers[len(healthy), True].append(start)
        self._worth, self._is_whole = worth * _HOP * np.arange(most + 1), np.arange(most + 1) % length == 0
        kept = max(1, min(_KEPT, _MOST_CELLS // (2 * len(healthy) * (most + 1))))
        for left in range(len(healthy), -1, -1):
            for is_between in (False, True):
                states = self._layers.pop((left, is_between), [])
                if len(states) > kept:
                    states.sort(key=lambda state: (self._costs[state] - self._worth).min())
                for state in states[:kept]:
                    self._go_on(state)
                for state in states[kept:]:
                    del self._costs[state], self._ways[state]

    def runs(self, count: int) -> list[list[Column]]:
        """The cheapest so many, or as many as there are. Their columns hold nodes."""
        state, columns = self._end, []
        left = int(np.flatnonzero(self._costs[state][: count * self._length + 1] < _NEVER)[-1])
        while left:
            cost = self._costs[state][left]
            state, column, _ = next(w for w in self._ways[state] if self._costs[w[0]][left - bool(w[1])] + w[2] == cost)
            if column:
                columns.append(tuple(start + rack for start, rack in zip(self._racks.starts, column)))
                left -= 1
        return [columns[first : first + self._length] for first in range(0, len(columns), self._length)]

    def _go_on(self, state: _State) -> None:
        costs, spare = self._costs[state], reduce(or_, state.free)
        if state.last and (whole := np.where(self._is_whole, costs, _NEVER)).min() < _NEVER:
            self._offer(state, (), _State((), state.free), whole, 0)
        if not state.last and spare:
            self._offer(state, (), _State((), tuple(line & ~(spare & -spare) for line in state.free)), costs, 0)
        for column in dict.fromkeys(self._columns(state)) if spare else ():
            places = len(set(column)), len({rack // self._racks.aggregation_racks for rack in column})
            cost = _HOP * places[0] * (places[0] > 1) + places[1] * (places[1] > 1)
            ahead = -1 << max(max(column) - 2 * self._reach + 1, min(column) - self._reach, 0)
            free = tuple(line & ~(1 << rack) & ahead for line, rack in zip(state.free, column))
            self._offer(
                state, column, _State(column, free), np.concatenate(([_NEVER], costs[:-1] + cost), dtype=np.int32), cost
            )

    def _offer(self, source: _State, column: Column, state: _State, costs: np.ndarray, cost: int) -> None:
        if state not in self._costs:
            self._layers[sum(line.bit_count() for line in state.free), not state.last].append(state)
        self._costs[state] = np.minimum(self._costs.get(state, costs), costs)
        self._ways[state].append((source, column, cost))

    def _columns(self, state: _State) -> Iterator[Column]:
        """The next whole rack, the first node of each sub-line, and each way to join two broken racks."""
        first = _lowest(reduce(or_, state.free)) + self._reach - 1
        span = (1 << 2 * self._reach + 1) - 1
        near = [
            line & span << rack >> self._reach
            for line, rack in zip(state.free, state.last or (first,) * len(state.free))
        ]
        if not all(near):
            return
        if whole := reduce(and_, near):
            yield (_lowest(whole),) * len(near)
        yield tuple(map(_lowest, near))
        broken = reduce(or_, near) & ~reduce(and_, state.free)
        racks = [rack for rack in range(_lowest(broken), broken.bit_length()) if broken >> rack & 1] if broken else []
        for main, other in permutations(racks, 2):
            if all(line >> main & 1 or line >> other & 1 for line in near):
                yield tuple(main if line >> main & 1 else other for line in near)


def _lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1
