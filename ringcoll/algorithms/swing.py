"""Swing (NSDI 2024): halving and doubling whose partners swing from side to side, so that they stay near.

On a grid, one instance runs for each port, and each starts in another dimension or direction. Other fabrics, and
grids with an odd side or a dead device, count as one ring.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import product

from ringcoll.schedule import Group, Peer, Program, Span, join

_Exchange = tuple[Peer, Span, Span]  # a partner, the chunks that go to it, and those that stay


def _partner(place: int, step: int, side: int, direction: int) -> int:
    return (place + (-1) ** place * direction * (1 - (-2) ** (step + 1)) // 3) % side


@cache
def _reach(place: int, step: int, side: int, direction: int) -> frozenset[int]:
    """The places that this one's data can get to, from this step on."""
    if 1 << step >= side:
        return frozenset([place])
    return _reach(place, step + 1, side, direction) | _reach(
        _partner(place, step, side, direction), step + 1, side, direction
    )


def _grid(program: Program, group: Group) -> tuple[list[int], dict[tuple[int, ...], int]]:
    """The sides, and the member in each cell. An odd ring leaves out its last member."""
    lattice = program.topology.lattice
    if lattice and math.prod(lattice.shape) == group.size and all(side % 2 == 0 or side == 1 for side in lattice.shape):
        sides = [side for side in lattice.shape if side > 1]
        members = sorted(range(group.size), key=lambda member: lattice.places[group.ranks[member]])
    else:
        sides, members = [group.size & -2], list(range(group.size & -2))
    return sides, dict(zip(product(*map(range, sides)), members))


def _instances(program: Program, group: Group, data: Span) -> Iterator[list[_Exchange]]:
    sides, member_at = _grid(program, group)
    blocks = tuple(data.split(group.size))
    for here in (cell for cell, member in member_at.items() if member == group.index):
        for port, (first, direction) in enumerate(product(range(len(sides)), (1, -1))):
            chunk = {cell: blocks[member].split(2 * len(sides))[port] for cell, member in member_at.items()}
            held, exchanges = [frozenset(range(side)) for side in sides], []
            for step, turn in product(range((max(sides) - 1).bit_length()), range(len(sides))):
                if 1 << step < sides[axis := (first + turn) % len(sides)]:
                    there = _partner(here[axis], step, sides[axis], direction)
                    ours, theirs = (_reach(place, step + 1, sides[axis], direction) for place in (here[axis], there))
                    given, kept = (
                        join(map(chunk.__getitem__, product(*map(sorted, (*held[:axis], places, *held[axis + 1 :])))))
                        for places in (theirs - ours, ours - theirs)
                    )
                    partner = group.ranks[member_at[(*here[:axis], there, *here[axis + 1 :])]]
                    exchanges.append((Peer(partner, group.channel + port), given, kept))
                    held[axis] = ours
            yield exchanges


def _odd_one(group: Group, data: Span) -> list[_Exchange]:
    """The last member of an odd ring trades blocks with each of the others."""
    last, block = group.size - 1, data.split(group.size)
    others = range(last) if group.index == last else [last]
    return [(Peer(group.ranks[other], group.channel + 2), block[other], block[group.index]) for other in others] * (
        group.size % 2
    )


def reduce_scatter(program: Program, group: Group, data: Span) -> None:
    for exchanges in (*_instances(program, group, data), *([each] for each in _odd_one(group, data))):
        lane = program.lane()
        for partner, given, kept in exchanges:
            lane.step(reads=[given], writes=[partner])
            lane.step(reads=[partner, kept], writes=[kept])


def all_gather(program: Program, group: Group, data: Span) -> None:
    for exchanges in (*([each] for each in _odd_one(group, data)), *_instances(program, group, data)):
        lane = program.lane()
        for partner, missing, held in reversed(exchanges):
            lane.step(reads=[held], writes=[partner])
            lane.step(reads=[partner], writes=[missing])


def all_reduce(program: Program, group: Group, data: Span) -> None:
    reduce_scatter(program, group, data)
    all_gather(program, group.on_channel(group.channel + 2 * group.size + 3), data)
