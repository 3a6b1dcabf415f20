"""Broadcast and reduce: a chain through one leader of each domain, and a direct step inside the innermost."""

from types import ModuleType

from ringcoll.algorithms import direct, ring
from ringcoll.schedule import Group, Program, Span


def _councils(program: Program, group: Group) -> list[tuple[ModuleType, Group]]:
    """The groups of leaders that this rank is in, outermost first, with the algorithm for each."""
    ranks, root = list(group.ranks), group.ranks[group.root]
    councils = []
    for level in range(len(program.topology.domains[0]) + 1):
        domains = {root if root in domain else domain[0]: domain for domain in program.topology.by_domain(ranks, level)}
        if len(domains) > 1 and program.rank in domains:
            leaders = group.subgroup(domains, root=list(domains).index(root)).on_channel(group.channel + level)
            councils.append((direct if level == len(program.topology.domains[0]) else ring, leaders))
        root, ranks = next((leader, domain) for leader, domain in domains.items() if program.rank in domain)
    return councils


def broadcast(program: Program, group: Group, data: Span) -> None:
    for algorithm, leaders in _councils(program, group):
        algorithm.broadcast(program.lane(), leaders, data)


def reduce(program: Program, group: Group, data: Span) -> None:
    for algorithm, leaders in reversed(_councils(program, group)):
        algorithm.reduce(program.lane(), leaders, data)
