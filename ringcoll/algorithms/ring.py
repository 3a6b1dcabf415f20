"""The ring: 2(N-1) steps to the right, each moving M/N bytes."""

from ringcoll.schedule import Group, Program, Span


def reduce_scatter(program: Program, group: Group, data: Span) -> None:
    """Leave member r with reduced chunk r, after N-1 hops to the right."""
    r, n = group.index, group.size
    chunk = data.split(n)
    left, right = group.peer(r - 1), group.peer(r + 1)
    program.step(reads=[chunk[r - 1]], writes=[right])
    for hop in range(2, n):
        program.step(reads=[left, chunk[r - hop]], writes=[right])
    program.step(reads=[left, chunk[r]], writes=[chunk[r]])


def all_gather(program: Program, group: Group, data: Span) -> None:
    """Pass each member's chunk all the way round."""
    r, n = group.index, group.size
    chunk = data.split(n)
    left, right = group.peer(r - 1), group.peer(r + 1)
    program.step(reads=[chunk[r]], writes=[right])
    for hop in range(1, n - 1):
        program.step(reads=[left], writes=[chunk[r - hop], right])
    program.step(reads=[left], writes=[chunk[r + 1]])


def all_reduce(program: Program, group: Group, data: Span) -> None:
    reduce_scatter(program, group, data)
    all_gather(program, group, data)
