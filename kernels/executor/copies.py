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
from ringcoll.kernels.executor.records import call_at
from ringcoll.kernels.layouts.shared import CACHE_LINE_BYTES

LARGE_COPY_BYTES = 8 << 10  # from here the C library wins, as it need not fetch the lines that it overwrites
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
def copy_bytes(state: Any, target: int, source: int, size: int, is_result: bool) -> None:
    """Where the arrays outgrow the cache, results go past it, so their old content is never fetched.

    That does not pay for lines that this slice has just read, unless other ranks have had the core since.
    """
    if size < LARGE_COPY_BYTES or not state.is_cold:
        memcpy(target, source, size)
    else:
        call = call_at(state.call, 0)
        just_read = call.in_place and call.input.size >= call.output.size and state.waiting.spins > 0
        _copy_cold(target, source, size, is_result and not just_read)
