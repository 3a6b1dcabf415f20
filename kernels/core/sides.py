"""Arithmetic on the counts and starts of a call's blocks."""

from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.machine import mix
from ringcoll.kernels.dialect.types import Span
from ringcoll.kernels.layouts.memory import Side


@compiled
def fill(numbers: Span[int], value: int) -> None:
    for index in range(len(numbers)):
        numbers[index] = value


@compiled
def lay_end_to_end(side: Side) -> int:
    """Start each block where the one before it ends. Returns the end of the last."""
    end = 0
    for index, count in enumerate(side.counts):
        side.starts[index] = end
        end += count
    return end


@compiled
def hash_counts(counts: Span[int], start: int) -> int:
    for count in counts:
        start = mix(start + 1, count)
    return start
