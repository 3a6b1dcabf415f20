"""The butterfly: in each of log₄N rounds, groups of up to four exchange their sums, and each member folds them.

No rank polls more than three others, and none folds for the rest. Neighbours meet first, so the early rounds stay
inside a shared cache. Ranks beyond the largest grid of 2s, 3s and 4s hand their input to a neighbour.
"""

from ringcoll.algorithms import one_shot
from ringcoll.schedule import Group, Program, Span


def _radices(count: int) -> list[int] | None:
    radices = []
    for radix in (4, 3, 2):
        while count % radix == 0:
            radices.append(radix)
            count //= radix
    return radices if count == 1 else None


def all_reduce(program: Program, group: Group, data: Span) -> None:
    r, n = group.index, group.size
    count = next(count for count in range(n, 0, -1) if _radices(count) is not None)
    paired = 2 * (n - count)
    if r < paired and r % 2:
        program.step(reads=[data], writes=[group.peer(r - 1)])
        program.step(reads=[group.peer(r - 1)], writes=[data])
        return
    if r < paired:
        program.step(reads=[data, group.peer(r + 1)], writes=[data])
    grid = [*group.ranks[:paired:2], *group.ranks[paired:]]
    place, stride = grid.index(program.rank), 1
    for radix in _radices(count) or ():
        first = place - place // stride % radix * stride
        one_shot.all_reduce(program, group.subgroup(grid[first::stride][:radix]), data)
        stride *= radix
    if r < paired:
        program.step(reads=[data], writes=[group.peer(r + 1)])
