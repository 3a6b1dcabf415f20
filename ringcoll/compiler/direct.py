"""Recognises the schedules in which no rank needs to know a length but those of its own blocks."""

from ringcoll.compiler.table import DirectTable, Heading
from ringcoll.schedule import Peer
from ringcoll.schedule.dataflow import NONE
from ringcoll.schedule.verify import Proof


def direct_table(proof: Proof) -> DirectTable | None:
    """None if the schedule relays, splits or folds a block."""
    flow, grid = proof.flow, proof.flow.grid
    if grid.collective.reduces or grid.chunks != grid.blocks:
        return None
    targets: list[list[int]] = [[] for _ in range(flow.schedule.size)]
    for number, step in enumerate(flow.steps):
        peers, rank = [write.rank for write in step.writes if isinstance(write, Peer)], flow.rank_of(number)
        if len(proof.results[number]) != 1:
            return None
        if isinstance(step.reads[0], Peer):
            if peers or proof.results[number][0] not in proof.outputs[rank].values():
                return None
        elif len(peers) < len(step.writes) or proof.operands[number][0][0].step != NONE:
            return None
        targets[rank] += peers
    heading = Heading(flow.schedule.name, grid.collective.name, flow.schedule.size, 0)
    return DirectTable(heading, targets, grid.collective.name in ("broadcast", "all_gather"))
