"""What each collective starts with and must end with.

Every collective acts on one logical buffer. A blocked collective cuts it into one block a rank.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Spot(NamedTuple):
    """One block of one rank's buffer, in a call with this root."""

    rank: int
    block: int
    root: int


EVERY_RANK = -1


@dataclass(frozen=True)
class Collective:
    """`starts` and `ends` say where there is input, and where a result is due.

    `source` names the rank whose input that result is, or `EVERY_RANK` for their reduction.
    If `transposes`, the result comes from the source's block for this rank.
    """

    name: str
    starts: Callable[[Spot], bool] = lambda spot: True
    ends: Callable[[Spot], bool] = lambda spot: True
    source: Callable[[Spot], int] = lambda spot: EVERY_RANK
    blocked: bool = False
    rooted: bool = False
    transposes: bool = False

    @property
    def reduces(self) -> bool:
        return self.source(Spot(0, 0, 0)) == EVERY_RANK

    def sends_only(self, spot: Spot) -> bool:
        """Whether this rank's result needs nothing from the others, so that it may leave early."""
        return self.rooted and (not self.ends(spot) or self.source(spot) == spot.rank)


def _own_block(spot: Spot) -> bool:
    return spot.rank == spot.block


def _is_root(spot: Spot) -> bool:
    return spot.rank == spot.root


COLLECTIVES = {
    collective.name: collective
    for collective in (
        Collective("all_reduce"),
        Collective("reduce_scatter", ends=_own_block, blocked=True),
        Collective("all_gather", starts=_own_block, source=lambda spot: spot.block, blocked=True),
        Collective("all_to_all", source=lambda spot: spot.block, blocked=True, transposes=True),
        Collective("broadcast", starts=_is_root, source=lambda spot: spot.root, rooted=True),
        Collective("reduce", ends=_is_root, rooted=True),
    )
}
