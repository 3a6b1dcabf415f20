"""Counts of the collectives that ran on ringcoll, and of those that fell through to MPI."""

import ctypes
from collections import defaultdict


class Tally:
    """One rank's calls by method name, for a communicator and all that derive from it."""

    def __init__(self) -> None:
        self.counters: dict[str, ctypes.c_int64] = defaultdict(ctypes.c_int64)  # compiled code adds to them too
        self.fell_through: dict[str, int] = defaultdict(int)
        self.reasons: dict[str, str] = {}

    @property
    def accelerated(self) -> dict[str, int]:
        return {method: counter.value for method, counter in self.counters.items() if counter.value}

    def hit(self, method: str) -> None:
        self.counters[method].value += 1

    def miss(self, method: str, reason: str) -> None:
        self.fell_through[method] += 1
        self.reasons[method] = reason

    def summary(self) -> str:
        hits, misses = self.accelerated, self.fell_through
        lines = [f"{sum(hits.values())} calls accelerated, {sum(misses.values())} fell through to MPI"]
        for method in sorted({*hits, *misses}):
            line = f"  {method:<22}{hits.get(method, 0):>10} accelerated"
            if method in misses:
                line += f"{misses[method]:>10} fell through: {self.reasons[method]}"
            lines.append(line)
        return "\n".join(lines)
