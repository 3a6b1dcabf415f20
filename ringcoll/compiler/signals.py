"""Makes every receiver of a broadcast hear from every rank, so that none returns while another disagrees."""

from collections.abc import Sequence
from dataclasses import replace

from ringcoll.schedule import Peer, Schedule
from ringcoll.schedule.program import Step

_LANE = _CHANNEL = -2  # no algorithm's


def with_agreement(schedule: Schedule, hosts: Sequence[int], in_rounds: bool = False) -> Schedule:
    """Add empty messages in a lane of their own. The other collectives' results already need every rank.

    With `in_rounds`, no rank of a single host polls all the others.
    """
    if schedule.collective != "broadcast" or schedule.size <= 2:
        return schedule
    groups: dict[int, list[int]] = {}
    for rank, host in enumerate(hosts):
        if rank != schedule.root:  # its data is its word
            groups.setdefault(host, []).append(rank)
    programs = list(schedule.programs)
    leaders = [group[0] for group in groups.values()]
    for group in groups.values():
        for rank in group:
            programs[rank] += tuple(_signals(rank, group, leaders, in_rounds))
    return replace(schedule, programs=tuple(programs))


def _signal(sources: Sequence[int] = (), targets: Sequence[int] = ()) -> Step:
    return Step(tuple(Peer(r, _CHANNEL) for r in sources), tuple(Peer(r, _CHANNEL) for r in targets), _LANE)


def _disseminate(rank: int, group: list[int]) -> list[Step]:
    """Each round doubles the ranks that this one has heard from, at first or second hand."""
    steps, index, count = [], group.index(rank), len(group)
    for distance in (1 << power for power in range((count - 1).bit_length())):
        steps.append(_signal(targets=[group[(index + distance) % count]]))
        steps.append(_signal(sources=[group[index - distance]]))
    return steps


def _signals(rank: int, group: list[int], leaders: list[int], in_rounds: bool) -> list[Step]:
    others = [other for other in group if other != rank]
    if len(leaders) == 1 and in_rounds:
        return _disseminate(rank, group)
    if len(leaders) == 1:
        return [_signal(targets=others), _signal(sources=others)]
    if rank != group[0]:
        return [_signal(targets=group[:1]), _signal(sources=group[:1])]
    return [_signal(sources=others), *_disseminate(rank, leaders), _signal(targets=others)]
