"""All-to-all in log2 N rounds, each over a circuit that is switched for it.

A reconstruction from InfiniteHBD, doi 10.1145/3718958.3750468.
"""

from ringcoll.schedule import Group, Peer, Program, Span, join
from ringcoll.topology import Topology
from ringcoll.topology.graph import SWITCHED


def unmet(collective: str, topology: Topology) -> str | None:
    if topology.size & topology.size - 1:
        return "needs a power-of-two rank count"
    several_nodes = len(set(topology.domains)) > 1
    if topology.kind == "khop" and several_nodes and not any(link.switch_seconds for link in topology.links):
        return "needs cabling=binary and no failed node, as cables to the nearest nodes do not reach"
    return None


def all_to_all(program: Program, group: Group, data: Span) -> None:
    """In each round, swap with r XOR bit the half of the blocks whose destination differs in that bit."""
    order = [rank for rank in program.topology.order or sorted(group.ranks) if rank in group.ranks]
    block_of = dict(zip(group.ranks, data.split(group.size)))
    r, bit = order.index(program.rank), group.size // 2
    while bit:
        partner = Peer(order[r ^ bit], SWITCHED)
        half = join(block_of[rank] for index, rank in enumerate(order) if (index ^ r) & bit)
        program.step(reads=[half], writes=[partner])
        program.step(reads=[partner], writes=[half])
        bit //= 2
