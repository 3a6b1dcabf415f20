"""Books an emulated link's time.

A rank that waited for a core books its message after others that were due later. It may then use the time for which
the link stood idle meanwhile, so that the host's delay does not become the fabric's. No time is ever booked twice.
"""

import ctypes
from typing import Any

from ringcoll.kernels.codegen.machine import compare_and_swap, compiled, rows, sched_yield, store_release
from ringcoll.kernels.layouts.shared import PAUSES, LinkClock, Pause

_clock_at, _pause_at = rows(LinkClock), rows(Pause)
_HEAD_BYTES = ctypes.sizeof(LinkClock)


@compiled
def _pause(address: int, number: int) -> Any:
    return _pause_at(address + _HEAD_BYTES, number & (PAUSES - 1))


@compiled
def _book(address: int, ready: int, duration: int) -> int:
    clock = _clock_at(address, 0)
    first = clock.pauses
    while first > max(clock.pauses - PAUSES, 0) and _pause(address, first - 1).end > ready:
        first -= 1
    for number in range(first, clock.pauses):
        pause = _pause(address, number)
        start = max(pause.start, ready)
        if start < pause.end:
            pause.start = min(start + duration, pause.end)
            duration -= pause.start - start
            if duration == 0:
                return pause.start
    if ready > clock.busy_until:
        pause = _pause(address, clock.pauses)
        pause.start, pause.end = clock.busy_until, ready
        clock.pauses += 1
    clock.busy_until = max(clock.busy_until, ready) + duration
    return clock.busy_until


@compiled
def occupy(address: int, ready: int, duration: int) -> int:
    """Queue on a link or port. Returns when the message has passed it."""
    while not compare_and_swap(address, 0, 1):
        sched_yield()
    passed = _book(address, ready, duration)
    store_release(address, 0)
    return passed
