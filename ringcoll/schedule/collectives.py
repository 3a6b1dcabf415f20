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
    If `prefix`, the reduction is the left-to-right fold in rank order that stops at this rank,
    or just before it if `exclusive`.
    """

    name: str
    starts: Callable[[Spot], bool] = lambda spot: True
    ends: Callable[[Spot], bool] = lambda spot: True
    source: Callable[[Spot], int] = lambda spot: EVERY_RANK
    blocked: bool = False
    rooted: bool = False
    transposes: bool = False
    prefix: bool = False
    exclusive: bool = False

    @property
    def reduces(self) -> bool:
        return self.source(Spot(0, 0, 0)) == EVERY_RANK

    def contributors(self, spot: Spot, size: int) -> range:
        """The ranks whose inputs make the result that is due here."""
        if self.prefix:
            return range(spot.rank + (not self.exclusive))
        source = self.source(spot)
        return range(size) if source == EVERY_RANK else range(source, source + 1)

    def hears_everyone(self, spot: Spot, size: int) -> bool:
        """Whether this rank's result depends on every other rank. If not, it may finish before one has arrived."""
        if self.prefix:
            return spot.rank == size - 1
        if self.starts is _is_root:
            return size == 2 and not _is_root(spot)
        return not self.rooted or _is_root(spot)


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
        Collective(
            "gather", starts=_own_block, ends=_is_root, source=lambda spot: spot.block, blocked=True, rooted=True
        ),
        Collective(
            "scatter", starts=_is_root, ends=_own_block, source=lambda spot: spot.root, blocked=True, rooted=True
        ),
        Collective("scan", prefix=True),
        Collective("exclusive_scan", ends=lambda spot: spot.rank > 0, prefix=True, exclusive=True),
    )
}


def require_collective(name: str) -> str:
    if name not in COLLECTIVES:
        raise ValueError(f"collective {name!r} is unknown; use one of {', '.join(COLLECTIVES)}")
    return name
