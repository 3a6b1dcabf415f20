"""XTree: one tree a chunk, on any connected graph. A reconstruction, not the authors' code.

Each chunk has a channel of its own on every hop, so that any lane may receive it.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from math import ceil

from ringcoll.algorithms.xtree.forest import Delivery, grow_forest
from ringcoll.algorithms.xtree.hops import Hop, hops_between, transposed
from ringcoll.algorithms.xtree.packing import TreePair, pack_trees
from ringcoll.errors import ScheduleError
from ringcoll.schedule import Group, Peer, Program, Span
from ringcoll.topology import Topology

PIPELINED = frozenset({"all_reduce"})

# Each limit keeps building and proving a schedule within about a minute.
_MOST_EDGES = 300_000  # members times trees
_MOST_CHOICES = 3_000_000  # hops times trees


def all_gather(program: Program, group: Group, data: Span) -> None:
    """Pass each chunk down its tree. Every link has a lane, which keeps to the order in which the trees grew."""
    chunks = _gather_chunks(program, group)
    transfers = _forest(program.topology, group.ranks, chunks, transpose=False)[group.index]
    chunk = data.split(group.size * chunks)
    lanes: dict[int, Program] = defaultdict(program.lane)
    for _, c, hop in transfers:
        if hop.source == group.index:
            lanes[hop.route[0]].step(reads=[chunk[c]], writes=_peers(group, c, [hop]))
        else:
            lanes[hop.route[-1]].step(reads=_peers(group, c, [hop]), writes=[chunk[c]])


def reduce_scatter(program: Program, group: Group, data: Span) -> None:
    """The all-gather of the transposed graph, run backwards: add the children's sums, and send to the parent."""
    chunks = _gather_chunks(program, group)
    transfers = _forest(program.topology, group.ranks, chunks, transpose=True)[group.index]
    chunk = data.split(group.size * chunks)
    lanes: dict[int, Program] = defaultdict(program.lane)
    children: dict[int, list[Peer]] = defaultdict(list)
    for _, c, hop in reversed(transfers):
        if hop.source == group.index:
            children[c] += _peers(group, c, [hop])
        else:
            lanes[hop.route[-1]].step(reads=[*children.pop(c, ()), chunk[c]], writes=_peers(group, c, [hop]))
    for c, peers in children.items():
        program.step(reads=[*peers, chunk[c]], writes=[chunk[c]])


def all_reduce(program: Program, group: Group, data: Span) -> None:
    """Reduce each chunk up one tree and broadcast it down another, with the trees packed to share the links evenly.

    Both phases are one lane, so a slice enters only as an earlier one leaves. Otherwise the leaves would
    fill the links with all their slices first, and the phases would not overlap.
    """
    pairs = _packing(program.topology, group.ranks, _packing_chunks(program, group))[group.index]
    for c, (chunk, (up, down)) in enumerate(zip(data.split(len(pairs)), pairs)):
        lane = program.lane()
        collector, contributors = _family(group, 2 * c, up)
        parent, children = _family(group, 2 * c + 1, down)
        lane.step(reads=[*contributors, chunk], writes=collector or [chunk, *children])
        if parent:
            lane.step(reads=parent, writes=[chunk, *children])


def _gather_chunks(program: Program, group: Group) -> int:
    """Four chunks a rank keep a grid's links evenly busy. Large groups have enough trees with one."""
    return program.chunks or (4 if group.size <= 64 else 1)


def _packing_chunks(program: Program, group: Group) -> int:
    """Some 64 trees share out the load finely enough. More leave each message, and so the slices, too small."""
    return program.chunks or min(4, ceil(64 / group.size))


def _family(group: Group, stream: int, tree: list[Hop]) -> tuple[list[Peer], list[Peer]]:
    """This member's parent, if any, and children."""
    parent = _peers(group, stream, (hop for hop in tree if hop.target == group.index))
    return parent, _peers(group, stream, (hop for hop in tree if hop.source == group.index))


def _peers(group: Group, stream: int, hops: Iterable[Hop]) -> list[Peer]:
    """The far end of each hop, on the channel that takes this stream over it."""
    return [
        Peer(group.ranks[hop.target if hop.source == group.index else hop.source], hop.channel(group.channel + stream))
        for hop in hops
    ]


@lru_cache(maxsize=4)
def _forest(topology: Topology, ranks: tuple[int, ...], chunks: int, transpose: bool) -> list[list[Delivery]]:
    """The transfers that each member takes part in, in order of time."""
    hops = _affordable_hops(topology, ranks, chunks)
    by_member: list[list[Delivery]] = [[] for _ in ranks]
    for transfer in grow_forest(transposed(hops) if transpose else hops, len(ranks), chunks):
        by_member[transfer.hop.source].append(transfer)
        by_member[transfer.hop.target].append(transfer)
    return by_member


@lru_cache(maxsize=4)
def _packing(topology: Topology, ranks: tuple[int, ...], chunks: int) -> list[list[TreePair]]:
    """Each member's own hops in each pair of trees."""
    pairs = pack_trees(_affordable_hops(topology, ranks, chunks), len(ranks), chunks)
    by_member = [[TreePair([], []) for _ in pairs] for _ in ranks]
    for c, pair in enumerate(pairs):
        for phase, tree in enumerate(pair):
            for hop in tree:
                by_member[hop.source][c][phase].append(hop)
                by_member[hop.target][c][phase].append(hop)
    return by_member


def _affordable_hops(topology: Topology, ranks: tuple[int, ...], chunks: int) -> list[Hop]:
    trees = len(ranks) * chunks
    if trees * len(ranks) <= _MOST_EDGES:
        hops = hops_between(topology, ranks)
        if trees * len(hops) <= _MOST_CHOICES:
            return hops
    fix = "ask for fewer chunks, or use" if chunks > 1 else "use"
    raise ScheduleError(f"xtree on {topology.spec}: {trees:,} trees take too long to grow; {fix} ring or hierarchical")
