"""Copies of adjacent bytes, each in the way that suits where the user's arrays are: in cache, or only in memory."""

from ringcoll.kernels.dialect.builtins import rows_on_stack
from ringcoll.kernels.dialect.functions import compiled, inlined
from ringcoll.kernels.dialect.libc import memcpy
from ringcoll.kernels.dialect.machine import copy_line, copy_line_past_cache, drain_stores, prefetch, prefetch_to_write
from ringcoll.kernels.dialect.types import Address, Span
from ringcoll.kernels.layouts.memory import Argument, Copier
from ringcoll.kernels.layouts.words import CACHE_LINE_BYTES

LARGE_COPY_BYTES = 8 << 10  # from here the C library wins, as it need not fetch the lines that it overwrites
_PAGE_BYTES, _ALIAS_BYTES = 4096, 32
_RUNS = 4  # copied in turn, as a processor fetches more lines at once from several pages than from one
_TURN_BYTES = 4 * CACHE_LINE_BYTES
_AHEAD_BYTES = 2 * _TURN_BYTES


@compiled
def is_aliased(target: Address, source: Address) -> bool:
    """AMD's string copy, which the C library and Linux use, is 15 times slower for such a pair.

    Two large arrays that `malloc` gives out one after the other are often one.
    """
    return 0 < (target - source) & (_PAGE_BYTES - 1) < _ALIAS_BYTES


@compiled
def copy_forwards(copier: Copier, target: Address, source: Address, size: int) -> None:
    """With vector instructions. The target may overlap the source from below."""
    arguments = rows_on_stack(Argument, 2)
    arguments[0].address, arguments[1].address = source, target
    copier.kernel(arguments[0], 1, 1, size, 0)


@compiled
def copy_lines(target: Address, source: Address, size: int, past_cache: bool) -> None:
    head = -int(target) & (CACHE_LINE_BYTES - 1)
    assert head <= size
    run = (size - head) // (_RUNS * _TURN_BYTES) * _TURN_BYTES
    end = head + _RUNS * run
    memcpy(target, source, head)
    for offset in range(head, head + run, _TURN_BYTES):
        for index in range(_RUNS):
            for line in range(_TURN_BYTES // CACHE_LINE_BYTES):
                at = offset + index * run + line * CACHE_LINE_BYTES
                prefetch(source + at + _AHEAD_BYTES)
                if past_cache:
                    copy_line_past_cache(target + at, source + at)
                else:
                    prefetch_to_write(target + at + _AHEAD_BYTES)
                    copy_line(target + at, source + at)
    memcpy(target + end, source + end, size - end)
    if past_cache:
        drain_stores()


@compiled
def copy(copier: Copier, target: Address, source: Address, size: int, is_result: bool) -> None:
    """Where the arrays outgrow the cache, results go past it, so their old content is never fetched."""
    if size >= LARGE_COPY_BYTES and copier.is_cold:
        copy_lines(target, source, size, is_result and not copier.has_read_output)
    elif is_aliased(target, source):
        copy_forwards(copier, target, source, size)
    else:
        memcpy(target, source, size)


@compiled
def copy_aside(target: Address, source: Address, size: int) -> None:
    """A plain copy, outside the steps of any call."""
    memcpy(target, source, size)


@inlined
@compiled
def copy_to_all(copier: Copier, arguments: Span[Argument], size: int, is_result: bool) -> None:
    """From the first argument to each of the others."""
    source, target = arguments[0].address, arguments[1].address
    if len(arguments) > 2 or (size < LARGE_COPY_BYTES and source != target):
        copier.kernel(arguments[0], 1, len(arguments) - 1, size, 0)
    elif source != target:
        copy(copier, target, source, size, is_result)
