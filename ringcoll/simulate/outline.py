"""A few ranks' part of a schedule, with stand-ins for their peers. It never takes longer than the whole would."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from ringcoll.schedule import Peer, Schedule, Span
from ringcoll.schedule.program import Step
from ringcoll.topology import Topology

_SENDING, _RECEIVING = range(2)  # a stand-in's lanes


def sample_ranks(topology: Topology, root: int, count: int) -> set[int]:
    """A stretch of the ring, which shows how messages follow each other, and the ranks that often have most to do."""
    return {*topology.ring[:count], topology.ring[-1], topology.size - 1, root}


def outline(part: Schedule, ranks: Collection[int]) -> Schedule:
    """Only these ranks have steps in `part`. Every other sends them at once what they wait for, and takes all."""
    stand_ins: dict[int, list[Step]] = defaultdict(list)
    for rank in ranks:
        for reads, writes, _ in part.programs[rank]:
            size = tuple(operand for operand in reads + writes if type(operand) is Span)[:1]
            for peer in reads:
                if type(peer) is Peer and peer.rank not in ranks:
                    stand_ins[peer.rank].append(Step(size, (Peer(rank, peer.channel),), _SENDING))
            for peer in writes:
                if type(peer) is Peer and peer.rank not in ranks:
                    stand_ins[peer.rank].append(Step((Peer(rank, peer.channel),), (), _RECEIVING))
    return replace(part, programs=tuple((*steps, *stand_ins[rank]) for rank, steps in enumerate(part.programs)))
