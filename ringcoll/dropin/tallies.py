"""Counts of the collectives that ran on ringcoll, and of those that fell through to MPI."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ringcoll.kernels.dialect.records import span_of
from ringcoll.kernels.layouts.dropin import REASONS, Tally

COUNTED: list[str] = []  # the methods' names, by their number
_SAME_CALL = {"barrier": "Barrier"}


class Line(NamedTuple):
    """`reason` is empty for the calls that were accelerated."""

    method: str
    reason: str
    calls: int
    bytes: int
    seconds: float


class Tallies:
    """Compiled code adds to these."""

    def __init__(self) -> None:
        self._memory = (Tally * (len(COUNTED) * len(REASONS)))()  # type: ignore[operator]
        self.rows = span_of(self._memory)

    def lines(self) -> list[Line]:
        names = ((method, reason) for method in COUNTED for reason in REASONS.values())
        return [
            Line(*name, row.calls, row.size, row.time_ns / 1e9) for name, row in zip(names, self._memory) if row.calls
        ]


def number_of(method: str) -> int:
    method = _SAME_CALL.get(method, method)
    if method not in COUNTED:
        COUNTED.append(method)
    return COUNTED.index(method)


def stats(lines: Iterable[Line]) -> dict[str, dict[str, int]]:
    counts = {"accelerated": Counter[str](), "fell_through": Counter[str]()}
    for line in lines:
        counts["fell_through" if line.reason else "accelerated"][line.method] += line.calls
    return {path: dict(calls) for path, calls in counts.items()}


def summary(lines: list[Line]) -> str:
    hits, misses = stats(lines).values()
    text = [f"{sum(hits.values())} calls accelerated, {sum(misses.values())} fell through to MPI"]
    for method in sorted({*hits, *misses}):
        text.append(f"  {method:<22}{hits.get(method, 0):>10} accelerated")
        if method in misses:
            reasons = dict.fromkeys(line.reason for line in lines if line.method == method and line.reason)
            text[-1] += f"{misses[method]:>10} fell through: {'; '.join(reasons)}"
    return "\n".join(text)
