"""Copies of large pieces, each in the way that suits where the user's arrays are: in cache, or only in memory."""

from typing import Any

from ringcoll.kernels.codegen.machine import (
    compiled,
    copy_line,
    fence,
    memcpy,
    prefetch,
    prefetch_to_write,
    stream_line,
)
from ringcoll.kernels.executor.records import is_in_place
from ringcoll.kernels.layouts.shared import CACHE_LINE_BYTES

_RUNS = 4  # copied in turn, as a processor fetches more lines at once from several pages than from one
_TURN_BYTES = 4 * CACHE_LINE_BYTES
_AHEAD_BYTES = 2 * _TURN_BYTES


@compiled
def _copy_cold(target: int, source: int, size: int, streams: bool) -> None:
    head = -target & (CACHE_LINE_BYTES - 1)
    run = (size - head) // (_RUNS * _TURN_BYTES) * _TURN_BYTES
    end = head + _RUNS * run
    memcpy(target, source, head)
    for offset in range(head, head + run, _TURN_BYTES):
        for index in range(_RUNS):
            for line in range(_TURN_BYTES // CACHE_LINE_BYTES):
                at = offset + index * run + line * CACHE_LINE_BYTES
                prefetch(source + at + _AHEAD_BYTES)
                if streams:
                    stream_line(target + at, source + at)
                else:
                    prefetch_to_write(target + at + _AHEAD_BYTES)
                    copy_line(target + at, source + at)
    memcpy(target + end, source + end, size - end)
    if streams:
        fence()  # a release store alone does not wait for streamed lines


@compiled
def copy_large(state: Any, plan: Any, target: int, source: int, size: int) -> None:
    """Where the arrays outgrow the cache, results go past it, so their old content is never fetched.

    That does not pay for lines that this slice has just read, unless other ranks have had the core since.
    """
    in_place = is_in_place(state, plan)
    touched = max(plan.input_bytes, plan.output_bytes) if in_place else plan.input_bytes + plan.output_bytes
    if touched < plan.cold_bytes:
        memcpy(target, source, size)
    else:
        just_read = in_place and plan.input_bytes >= plan.output_bytes and state.spins > 0
        _copy_cold(target, source, size, 0 <= target - state.output < plan.output_bytes and not just_read)
