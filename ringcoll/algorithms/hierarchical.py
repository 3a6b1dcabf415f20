"""The hierarchy: reduce-scatter inside each domain, all-reduce across domains, all-gather inside.

A reconstruction of the cross-HBD all-reduce of doi 10.1007/978-3-032-10466-3_22. Domains may be
unequal and may nest. Each phase is a lane, so the phases of successive slices overlap.
"""

from bisect import bisect_right
from collections import defaultdict
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from ringcoll.algorithms import ring
from ringcoll.schedule import Group, Peer, Program, Span, join
from ringcoll.topology import Topology


class _Stage(NamedTuple):
    """One segment, shared among its owners: one from each of the domains that meet at `level`."""

    level: int
    segment: Span
    owners: tuple[int, ...]


def _domains(topology: Topology, ranks: list[int], level: int) -> list[list[int]]:
    """`ranks` by their domain at this level. Below the last level, each rank is its own."""
    domains = defaultdict(list)
    for rank in ranks:
        domains[(*topology.domains[rank], rank)[level]].append(rank)
    return list(domains.values())


def _merge(
    topology: Topology, ranks: list[int], level: int, data: Span, stages: list[_Stage]
) -> tuple[list[Fraction], list[int]]:
    """Add the stages that reduce-scatter over `ranks`. Returns where each share starts, and its owner."""
    if len(ranks) == 1:
        return [Fraction(0)], ranks
    shares = [_merge(topology, members, level + 1, data, stages) for members in _domains(topology, ranks, level)]
    if len(shares) == 1:
        return shares[0]
    starts: list[Fraction] = []
    holders: list[int] = []
    for start, stop in pairwise(sorted({Fraction(1)}.union(*(cuts for cuts, _ in shares)))):
        owners = tuple(members[bisect_right(cuts, start) - 1] for cuts, members in shares)
        stages.append(_Stage(level, data.between(start, stop), owners))
        starts += [start + (stop - start) * index / len(owners) for index in range(len(owners))]
        holders += owners
    return starts, holders


@lru_cache(maxsize=2)
def _stages(topology: Topology, ranks: tuple[int, ...], data: Span) -> list[_Stage]:
    """Every stage, inner ones before the outer ones that need them."""
    stages: list[_Stage] = []
    _merge(topology, list(ranks), 0, data, stages)
    return stages


def all_reduce(program: Program, group: Group, data: Span) -> None:
    stages = _stages(program.topology, group.ranks, data)
    gathers = []
    for channel, stage in enumerate(stages, group.channel):
        if program.rank in stage.owners:
            owners = group.subgroup(stage.owners).on_channel(channel)
            if stage.level == stages[-1].level:
                ring.all_reduce(program.lane(), owners, stage.segment)
            else:
                ring.reduce_scatter(program.lane(), owners, stage.segment)
                gathers.append((owners, stage.segment))
    for owners, segment in reversed(gathers):
        ring.all_gather(program.lane(), owners, segment)


_Exchange = tuple[int, Span, list[int]]  # an owner, its blocks, and who stands in for it in the other domains


def _exchanges(program: Program, group: Group, data: Span) -> list[list[_Exchange]]:
    """This rank's exchanges at each level, outermost first, where each block has a given owner.

    In every other domain, the rank in the same position stands in for the owner.
    """
    owned = {rank: [block] for rank, block in zip(group.ranks, data.split(group.size))}
    levels: list[list[_Exchange]] = []
    while len(owned) > 1:
        domains = _domains(program.topology, list(owned), len(levels))
        own = next(domain for domain in domains if program.rank in domain)
        inner: dict[int, list[Span]] = {rank: [] for rank in own}
        levels.append([])
        for domain in domains:
            for position, owner in enumerate(domain):
                inner[own[position % len(own)]] += owned[owner]
                deputies = [other[position % len(other)] for other in domains if other is not domain]
                if deputies and program.rank in (owner, *deputies):
                    levels[-1].append((owner, join(owned[owner]), deputies))
        owned = inner
    return levels


def _turns(program: Program, exchanges: list[_Exchange]) -> list[_Exchange]:
    """Start after this rank, so that the ranks do not all address the same owner at once."""
    return sorted(exchanges, key=lambda exchange: (exchange[0] - program.rank - 1) % program.topology.size)


def reduce_scatter(program: Program, group: Group, data: Span) -> None:
    for channel, exchanges in reversed(list(enumerate(_exchanges(program, group, data), group.channel))):
        lane = program.lane()
        for owner, blocks, deputies in _turns(program, exchanges):
            if owner == program.rank:
                lane.step(reads=[*(Peer(deputy, channel) for deputy in deputies), blocks], writes=[blocks])
            else:
                lane.step(reads=[blocks], writes=[Peer(owner, channel)])


def all_gather(program: Program, group: Group, data: Span) -> None:
    for channel, exchanges in enumerate(_exchanges(program, group, data), group.channel):
        lane = program.lane()
        for owner, blocks, deputies in reversed(_turns(program, exchanges)):
            if owner == program.rank:
                deputies.sort(key=lambda deputy: (deputy - program.rank) % program.topology.size)
                lane.step(reads=[blocks], writes=[Peer(deputy, channel) for deputy in deputies])
            else:
                lane.step(reads=[Peer(owner, channel)], writes=[blocks])
