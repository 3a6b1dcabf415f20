"""What `auto` runs on real hosts when there is no tuning table.

Each constant names a cause. Its value was measured on two cores, so other machines may gain from tuning.
"""

import math
from typing import NamedTuple

KIB = 1 << 10
LENDING_BYTES = 32 * KIB  # from here, reading a shared array in place saves more than a last wait costs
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


def decide(collective: str, size: int, shape: Shape, shared_arrays: bool = False) -> Decision:
    """With `shared_arrays`, an owner that reads every input where it lies makes the only pass over the data."""
    if shape.hosts == 1 and shared_arrays and size >= LENDING_BYTES:
        return Decision("direct")
    if shape.hosts == 1:
        return _in_one_memory(collective, size, shape)
    return Decision(_between_hosts(collective, size, shape))


def _in_one_memory(collective: str, size: int, shape: Shape) -> Decision:
    """Passing one slot from rank to rank saves a pass over the data, and costs a wait for each hop."""
    ranks, cores = shape.ranks, math.ceil(shape.ranks / shape.crowding)
    hop_bytes = 4 * _WAIT_BYTES if shape.crowding > 1 else _WAIT_BYTES
    if collective == "all_reduce":
        if size * ranks <= _ONE_SHOT_BYTES or ranks == 1:
            return Decision("one_shot")
        if shape.crowding > 1 and 2 * cores <= ranks:
            if size <= 2 * _WAIT_BYTES:
                return Decision("star")
            return Decision("chain", cores if size > 8 * _WAIT_BYTES else max(cores, math.isqrt(ranks)))
    if collective in ("all_reduce", "reduce_scatter"):
        return Decision("ring" if size >= hop_bytes * ranks else "direct")
    return Decision("ring" if collective == "reduce" and size >= 4 * hop_bytes else "direct")


def _between_hosts(collective: str, size: int, shape: Shape) -> str:
    """Small buffers take the fewest messages in a row, and large ones the fewest bytes."""
    grouped, small = shape.hosts < shape.ranks, size <= _MESSAGE_BYTES
    if collective == "all_reduce" and small and (grouped or shape.ranks <= 4):
        return "star" if grouped else "one_shot"
    if collective == "all_to_all":
        return "hierarchical" if grouped and size <= _MESSAGE_BYTES * shape.ranks // 4 else "direct"
    if grouped:
        return "hierarchical"
    if size >= _MESSAGE_BYTES * shape.ranks:
        return "ring"
    return "tree" if collective in ("broadcast", "reduce") else "halving"


def slice_bytes(collective: str, algorithm: str, size: int, shape: Shape) -> int:
    """The bytes of the whole buffer that go through a schedule at a time."""
    if algorithm == "chain":
        return min(max(size // 4, _CORE_SLICE_BYTES), _SHARED_SLICE_BYTES)  # enough to keep its hops busy
    if shape.crowding > 1 or shape.hosts > 1:
        return _SHARED_SLICE_BYTES
    if collective == "broadcast":  # the others are idle until the root has copied the first slice
        return min(max(size // 8, 2 * _WAIT_BYTES), 2 * _CORE_SLICE_BYTES)
    # A ring or an owner comes back to the lines that it began with. Other schedules gain more from fewer steps.
    returns = algorithm in ("ring", "direct") and collective not in ("all_gather", "all_to_all")
    return max(_CORE_SLICE_BYTES * (1 if returns else 2), _WAIT_BYTES * shape.ranks)


def window(shape: Shape) -> int:
    """Slices in flight. Four cover a hop that is slow to start, for want of a core or over MPI.

    A hierarchy takes two: with more, they share the network evenly and all end together, with nothing to overlap.
    """
    if 1 < shape.hosts < shape.ranks:
        return 2
    return 4 if shape.hosts > 1 or shape.crowding > 1 else 2
