"""What the benchmark measured, and its JSON file."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from ringcoll.schedule.collectives import COLLECTIVES

FORMAT_VERSION = 1


def bus_factor(collective: str, ranks: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it. A scan counts as a reduce does."""
    share = (ranks - 1) / ranks
    if collective == "all_reduce":
        return 2 * share
    return share if COLLECTIVES[collective].blocked else 1.0


@dataclass(frozen=True)
class Timing:
    """Seconds a call on the slowest rank, bandwidths in GB/s, and wrong elements on all ranks."""

    seconds: float
    algbw: float
    busbw: float
    wrong: int | None  # None if unchecked


@dataclass(frozen=True)
class Result:
    collective: str
    algorithm: str
    topology: str
    bytes: int
    count: int
    type: str
    op: str | None
    root: int | None
    ran: str  # the algorithm that `auto` chose, or the one named
    in_place: Timing
    out_of_place: Timing | None
    emulated: bool
    predicted_seconds: float | None
    time_scale: float
    compress: str = "none"

    @property
    def wrong(self) -> int:
        return sum(timing.wrong or 0 for timing in (self.in_place, self.out_of_place) if timing)


def write_json(
    path: Path, results: list[Result], ranks: int, library: str, more: dict[str, object] | None = None
) -> None:
    rows = []
    for result in results:
        row = asdict(result)
        rows.append(row | row.pop("in_place") | {"wrong": result.wrong, "checked": result.in_place.wrong is not None})
        rows[-1].pop("in_place", None)
    document = {"version": FORMAT_VERSION, "ranks": ranks, "mpi": library, "results": rows} | (more or {})
    path.write_text(json.dumps(document, indent=1) + "\n")
