"""What `auto` runs on real hosts when there is no tuning table.

Each constant names a cause. Its value was measured on two cores, so other machines may gain from tuning.
"""

import math
from typing import NamedTuple

from ringcoll.schedule.collectives import COLLECTIVES

KIB = 1 << 10
LENDING_BYTES = 32 * KIB  # from here, reading a shared array in place saves more than a last wait costs
_PULLING_BYTES = 128 * KIB  # and from here a saved copy also outweighs a system call, and pinning its pages
_ONE_SHOT_BYTES = 32 * KIB  # all ranks' inputs together: while they fit the first cache, one wait beats fewer bytes
_WAIT_BYTES = 16 * KIB  # what a core folds in the time that a crowded rank needs to get its turn
_MESSAGE_BYTES = 16 * KIB  # what a network carries in the time that one more message costs
_CORE_SLICE_BYTES = 128 * KIB  # a slice stays in a core's own cache from its first pass to its last
_SHARED_SLICE_BYTES = 1024 * KIB  # ranks that take turns lose that cache anyway, so fewer turns count for more


class Shape(NamedTuple):
    """`hosts` counts the separate memories that the ranks have. `crowding` is the most ranks that a core has."""

    ranks: int
    hosts: int
    crowding: float


class Decision(NamedTuple):
    algorithm: str
    chunks: int | None = None
    slice_bytes: int | None = None


class SliceRule(NamedTuple):
    """A slice is one of `parts` of the whole buffer, but no smaller or larger than this."""

    least_bytes: int
    most_bytes: int
    parts: int = 1

    def bytes_for(self, size: int) -> int:
        return min(max(size // self.parts, self.least_bytes), self.most_bytes)


Ladder = list[tuple[int, Decision]]  # each decision holds from its size in bytes until that of a later one


def rung(ladder: Ladder, size: int) -> tuple[Decision, range]:
    """The decision for a size, and the sizes that share it."""
    index = max(index for index, (first, _) in enumerate(ladder) if first <= size)
    first, decision = ladder[index]
    return decision, range(first, min((later for later, _ in ladder[index + 1 :]), default=1 << 62))


def decide(collective: str, size: int, shape: Shape) -> Decision:
    return rung(ladder_for(collective, shape), size)[0]


def ladder_for(collective: str, shape: Shape, shared_arrays: bool = False) -> Ladder:
    """With `shared_arrays`, an owner that reads every input where it lies makes the only pass over the data."""
    if collective in ("gather", "scatter"):
        return [(0, Decision("direct"))]
    if COLLECTIVES[collective].prefix:
        few = _ONE_SHOT_BYTES if shape.hosts == 1 else _MESSAGE_BYTES
        return [(0, Decision("direct")), (few // shape.ranks + 1, Decision("ring"))][: 1 if shape.ranks <= 2 else 2]
    if shape.hosts > 1:
        return [(first, Decision(name)) for first, name in _between_hosts(collective, shape)]
    return _in_one_memory(collective, shape) + [(LENDING_BYTES, Decision("direct"))] * shared_arrays


def _in_one_memory(collective: str, shape: Shape) -> Ladder:
    """Passing one slot from rank to rank saves a pass over the data, and costs a wait for each hop."""
    ranks, cores = shape.ranks, math.ceil(shape.ranks / shape.crowding)
    hop_bytes = 4 * _WAIT_BYTES if shape.crowding > 1 else _WAIT_BYTES
    ladder = [(0, Decision("direct"))]
    if collective in ("all_reduce", "reduce_scatter", "reduce"):
        ladder.append((hop_bytes * (4 if collective == "reduce" else ranks), Decision("ring")))
    if collective != "all_reduce":
        return ladder
    if shape.crowding > 1 and 2 * cores <= ranks:
        ladder = [
            (0, Decision("star")),
            (2 * _WAIT_BYTES + 1, Decision("chain", max(cores, math.isqrt(ranks)))),
            (8 * _WAIT_BYTES + 1, Decision("chain", cores)),
        ]
    others = [(max(first, _ONE_SHOT_BYTES // ranks + 1), decision) for first, decision in ladder]
    return [(0, Decision("one_shot")), *(others if ranks > 1 else [])]


def _between_hosts(collective: str, shape: Shape) -> list[tuple[int, str]]:
    """Small buffers take the fewest messages in a row, and large ones the fewest bytes."""
    grouped = shape.hosts < shape.ranks
    if collective == "all_to_all":
        return [(0, "hierarchical"), (_MESSAGE_BYTES * shape.ranks // 4 + 1 if grouped else 0, "direct")]
    few_hops = "tree" if collective in ("broadcast", "reduce") else "halving"
    ladder = [(0, "hierarchical")] if grouped else [(0, few_hops), (_MESSAGE_BYTES * shape.ranks, "ring")]
    if collective == "all_reduce" and (grouped or shape.ranks <= 4):
        return [(0, "star" if grouped else "one_shot"), *((max(first, _MESSAGE_BYTES + 1), n) for first, n in ladder)]
    return ladder


def slice_rule(collective: str, algorithm: str, shape: Shape) -> SliceRule:
    """How much of the whole buffer goes through a schedule at a time."""
    if algorithm == "chain":
        return SliceRule(_CORE_SLICE_BYTES, _SHARED_SLICE_BYTES, 4)  # enough to keep its hops busy
    if shape.crowding > 1 or shape.hosts > 1:
        return SliceRule(_SHARED_SLICE_BYTES, _SHARED_SLICE_BYTES)
    if collective == "broadcast":  # the others are idle until the root has copied the first slice
        return SliceRule(2 * _WAIT_BYTES, 2 * _CORE_SLICE_BYTES, 8)
    # A ring or an owner comes back to the lines that it began with. Other schedules gain more from fewer steps.
    returns = algorithm in ("ring", "direct") and collective not in ("all_gather", "all_to_all")
    size = max(_CORE_SLICE_BYTES * (1 if returns else 2), _WAIT_BYTES * shape.ranks)
    return SliceRule(size, size)


def pulling_bytes(collective: str, shape: Shape) -> int:
    """The least block that its reader has the kernel copy from the sender's array.

    That saves the sender's copy, but is slower than reading staging. So it pays where the sender has many blocks to
    copy, each for one reader. It loses where one rank reads them all, or all read the same one.
    """
    if shape.hosts > 1 or collective not in ("all_to_all", "scatter"):
        return 1 << 62
    return _PULLING_BYTES * (8 if collective == "scatter" and shape.ranks == 2 else 1)


def ring_bytes(shape: Shape) -> int:
    """The most staging that one block of a stream takes. Ranks that take turns must get far in each."""
    return 1 << 40 if shape.crowding > 1 else 4 * _CORE_SLICE_BYTES


def window(shape: Shape) -> int:
    """Slices in flight. Four cover a hop that is slow to start, for want of a core or over MPI.

    A hierarchy takes two: with more, they share the network evenly and all end together, with nothing to overlap.
    """
    if 1 < shape.hosts < shape.ranks:
        return 2
    return 4 if shape.hosts > 1 or shape.crowding > 1 else 2
