"""Copies of large pieces, each in the way that suits where the user's arrays are: in cache, or only in memory."""

import ctypes
from typing import Any

from ringcoll.kernels.codegen.machine import (
    call,
    compiled,
    copy_line,
    fence,
    memcpy,
    prefetch,
    prefetch_to_write,
    stack_words,
    stream_line,
)
from ringcoll.kernels.executor.records import argument_at, call_at
from ringcoll.kernels.layouts.plan import Argument
from ringcoll.kernels.layouts.shared import CACHE_LINE_BYTES

LARGE_COPY_BYTES = 8 << 10  # from here the C library wins, as it need not fetch the lines that it overwrites
_PAGE_BYTES, _ALIAS_BYTES = 4096, 32
_TWO_ARGUMENTS = 2 * ctypes.sizeof(Argument) // 8  # in words
_RUNS = 4  # copied in turn, as a processor fetches more lines at once from several pages than from one
_TURN_BYTES = 4 * CACHE_LINE_BYTES
_AHEAD_BYTES = 2 * _TURN_BYTES


@compiled
def is_aliased(target: int, source: int) -> bool:
    """AMD's string copy, which the C library and the kernel use, is 15 times slower for such a pair.

    Two large arrays that `malloc` gives out one after the other are often one.
    """
    return 0 < (target - source) & (_PAGE_BYTES - 1) < _ALIAS_BYTES


@compiled
def copy_forwards(state: Any, target: int, source: int, size: int) -> None:
    """With vector instructions. The target may overlap the source from below."""
    arguments = stack_words(_TWO_ARGUMENTS)
    argument_at(arguments, 0).address, argument_at(arguments, 1).address = source, target
    call(state.copy, (arguments, 1, 1, size, 0))


@compiled
def copy_lines(target: int, source: int, size: int, streams: bool) -> None:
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
    if size >= LARGE_COPY_BYTES and state.is_cold:
        own = call_at(state.call, 0)
        just_read = own.in_place and own.input.size >= own.output.size and state.waiting.spins > 0
        copy_lines(target, source, size, is_result and not just_read)
    elif is_aliased(target, source):
        copy_forwards(state, target, source, size)
    else:
        memcpy(target, source, size)
