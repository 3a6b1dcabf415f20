"""Chains: a partial sum passes along each, and the last rank joins them and gives the result to everyone.

In shared memory each rank touches the data twice and waits twice, which is the least there can be.
A chain's hops are serial, so this suits ranks that must take turns on the cores anyway.
"""

from ringcoll.schedule import Group, Program, Span

PIPELINED = {"all_reduce"}


def all_reduce(program: Program, group: Group, data: Span) -> None:
    """`program.chunks` is the number of chains, two by default."""
    r, n = group.index, group.size
    chains = min(program.chunks or 2, n)
    tails = [n * (chain + 1) // chains - 1 for chain in range(chains)]
    partial = [] if r == 0 or r - 1 in tails else [group.peer(r - 1)]
    if r == n - 1:
        program.step(reads=[*map(group.peer, tails[:-1]), *partial, data], writes=[data, *group.others()])
    else:
        program.step(reads=[*partial, data], writes=[group.peer(n - 1 if r in tails else r + 1)])
        program.step(reads=[group.peer(n - 1)], writes=[data])
