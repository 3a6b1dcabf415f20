"""Direct exchange in which an owner folds in rank order, so an element's bits do not depend on who owns it."""

from ringcoll.algorithms import direct
from ringcoll.schedule import Group, Peer, Program, Span


def _in_rank_order(program: Program, group: Group, own: Span) -> list[Span | Peer]:
    return [own if rank == program.rank else Peer(rank, group.channel) for rank in sorted(group.ranks)]


def reduce_scatter(program: Program, group: Group, data: Span) -> None:
    r, n = group.index, group.size
    chunk = data.split(n)
    for offset in range(1, n):
        program.step(reads=[chunk[r + offset]], writes=[group.peer(r + offset)])
    program.step(reads=_in_rank_order(program, group, chunk[r]), writes=[chunk[r]])


def all_reduce(program: Program, group: Group, data: Span) -> None:
    reduce_scatter(program, group, data)
    direct.all_gather(program, group, data)


def reduce(program: Program, group: Group, data: Span) -> None:
    if group.index == group.root:
        program.step(reads=_in_rank_order(program, group, data), writes=[data])
    else:
        program.step(reads=[data], writes=[group.peer(group.root)])
