"""Fills staging slots, through the cache or past it.

A slot that is used again is still in its last reader's cache, and an ordinary store must first win each line back.
Between cores that share no cache, as on most chiplet processors, that can be ten times slower than streaming the lines
to memory. A virtual machine does not say where its cores are, and may move them. So every few megabytes, a rank times
both ways on the start of a slot. Readers see the same bytes either way, so each rank decides alone, for each plan.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, fence, now_ns
from ringcoll.kernels.executor.copies import LARGE_COPY_BYTES, copy_bytes, copy_forwards, copy_lines
from ringcoll.kernels.layouts.shared import CACHE_LINE_BYTES

LEAST_STREAMED_BYTES = 4 << 10  # fewer gain less than the wait for the last line to reach memory
_SAMPLE_BYTES = 16 << 10  # or half the slot. In a shorter one, the wait for its last line would blur the difference
_MOST_VOTES = 3  # so that one interrupted trial changes nothing
_SETTLED, _UNSETTLED = 509, 31  # samples' bytes until the next trial. They are primes, so that trials visit all slots
_PULL_BYTES = 256 << 10  # what a call that stages nothing counts towards the next trial


@compiled
def _time_copy(target: int, source: int, size: int, streams: bool) -> int:
    start = now_ns()
    copy_lines(target, source, size, streams)
    fence()
    return now_ns() - start


@compiled
def _try_both(outflow: Any, target: int, source: int, sample: int) -> None:
    cached = _time_copy(target, source, sample, False)
    streamed = _time_copy(target + sample, source + sample, sample, True)
    votes = outflow.votes + (1 if cached >= outflow.least_gain * streamed else -1)
    outflow.votes = min(max(votes, 0), _MOST_VOTES)
    outflow.streams = 2 * votes > _MOST_VOTES
    outflow.until_trial = sample * (_UNSETTLED if votes == outflow.votes else _SETTLED)


@compiled
def offers_pulls(outflow: Any) -> bool:
    """For a call whose blocks are large enough. Where streaming pays, it also beats a pull from this rank's cache."""
    outflow.until_trial -= _PULL_BYTES
    return not outflow.streams and outflow.until_trial >= 0


@compiled
def fill_slot(state: Any, plan: Any, slot: int, source: int, size: int) -> None:
    outflow, is_large = plan.outflow, size >= LEAST_STREAMED_BYTES
    outflow.until_trial -= size * is_large
    if is_large and outflow.until_trial < 0:
        sample = min(size >> 1 & -CACHE_LINE_BYTES, _SAMPLE_BYTES)
        _try_both(outflow, slot, source, sample)
        slot, source, size = slot + 2 * sample, source + 2 * sample, size - 2 * sample
    if is_large and outflow.streams and size >= CACHE_LINE_BYTES:
        copy_lines(slot, source, size, True)
    elif is_large and size < LARGE_COPY_BYTES:
        copy_forwards(state, slot, source, size)
    else:
        copy_bytes(state, slot, source, size, False)
