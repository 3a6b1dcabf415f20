"""Makes every receiver of a broadcast hear from every rank, so that none returns while another disagrees."""

from collections.abc import Sequence
from dataclasses import replace

from ringcoll.schedule import Peer, Schedule
from ringcoll.schedule.program import Step

_LANE = _CHANNEL = -2  # no algorithm's


def with_agreement(schedule: Schedule, hosts: Sequence[int]) -> Schedule:
    """Add empty messages in a lane of their own. The other collectives' results already need every rank."""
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
            programs[rank] += tuple(_signals(rank, group, leaders))
    return replace(schedule, programs=tuple(programs))


def _signal(sources: Sequence[int] = (), targets: Sequence[int] = ()) -> Step:
    return Step(tuple(Peer(r, _CHANNEL) for r in sources), tuple(Peer(r, _CHANNEL) for r in targets), _LANE)


def _signals(rank: int, group: list[int], leaders: list[int]) -> list[Step]:
    others = [other for other in group if other != rank]
    if len(leaders) == 1:
        return [_signal(targets=others), _signal(sources=others)]
    if rank != group[0]:
        return [_signal(targets=group[:1]), _signal(sources=group[:1])]
    steps, index, count = [_signal(sources=others)], leaders.index(rank), len(leaders)
    for distance in (1 << power for power in range((count - 1).bit_length())):
        steps.append(_signal(targets=[leaders[(index + distance) % count]]))
        steps.append(_signal(sources=[leaders[index - distance]]))
    return [*steps, _signal(targets=others)]
