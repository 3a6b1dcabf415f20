"""One shot: every rank sends its whole input to all the others, and reduces all inputs itself."""

from ringcoll.schedule import Group, Program, Span


def all_reduce(program: Program, group: Group, data: Span) -> None:
    program.step(reads=[data], writes=group.others())
    inputs = [data if member == group.index else group.peer(member) for member in range(group.size)]
    program.step(reads=inputs, writes=[data])
