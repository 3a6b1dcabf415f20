"""The errors that ringcoll raises, and the wording that their messages share."""

import sys
from collections.abc import Callable, Iterable, Mapping


class RingcollError(RuntimeError):
    """The base of every error that is not a wrong argument."""


class MismatchError(RingcollError):
    """Ranks disagree on the collective, count, type, operation, root or algorithm of a call."""


class CollectiveTimeout(RingcollError):
    """A rank did not arrive in time."""


class PeerFailure(RingcollError):
    """A rank died, raised or closed while others still needed it."""


class TopologyError(RingcollError):
    """A spec, topology file or hostfile is bad, or does not fit the ranks."""


class ScheduleError(RingcollError):
    """A schedule fails verification."""


class FoldOrderError(ScheduleError, ValueError):
    """A sound schedule does not fold in rank order, so it does not apply to a reproducible communicator."""


def name_ranks(ranks: Iterable[int]) -> str:
    """Write ranks as people do: "rank 7", or "ranks 0-6, 8-15"."""
    ordered = sorted(ranks)
    runs: list[list[int]] = []
    for rank in ordered:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    text = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"rank {text}" if len(ordered) == 1 else f"ranks {text}"


def disagreement(
    subject: str, field: str, values: Mapping[int, object], size: int, name: Callable[[list[int]], str] = name_ranks
) -> MismatchError:
    """Lists each value with the ranks that hold it, and then those of the `size` ranks that gave none."""
    holders: dict[object, list[int]] = {}
    for rank in sorted(values):
        holders.setdefault(values[rank], []).append(rank)
    lines = [f"  {value} on {name(ranks)}" for value, ranks in holders.items()]
    if absent := [rank for rank in range(size) if rank not in values]:
        lines.append(f"  nothing yet from {name(absent)}")
    return MismatchError("\n".join([f"{subject}: ranks disagree on {field}", *lines]))


def notice(text: str) -> None:
    """Tell the user something on standard error, in one write so that ranks do not interleave."""
    sys.stderr.write(f"ringcoll: {text}\n")
    sys.stderr.flush()
