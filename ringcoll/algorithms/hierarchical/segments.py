"""All-reduce: reduce-scatter inside each domain, all-reduce each segment across them, all-gather inside."""

from bisect import bisect_right
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from ringcoll.algorithms import ring
from ringcoll.schedule import Group, Program, Span
from ringcoll.topology import Topology


class _Stage(NamedTuple):
    """One segment, shared among its owners: one from each of the domains that meet at `level`."""

    level: int
    segment: Span
    owners: tuple[int, ...]


def _merge(
    topology: Topology, ranks: list[int], level: int, data: Span, stages: list[_Stage]
) -> tuple[list[Fraction], list[int]]:
    """Add the stages that reduce-scatter over `ranks`. Returns where each share starts, and its owner."""
    if len(ranks) == 1:
        return [Fraction(0)], ranks
    shares = [_merge(topology, members, level + 1, data, stages) for members in topology.by_domain(ranks, level)]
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
