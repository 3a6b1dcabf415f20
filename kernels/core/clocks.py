"""Books an emulated link's time.

A rank that waited for a core books its message after others that were due later. It may then use the time for which
the link stood idle meanwhile, so that the host's delay does not become the fabric's. No time is ever booked twice.
"""

from ringcoll.kernels.dialect.builtins import address_of, rows
from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.libc import lock, unlock
from ringcoll.kernels.dialect.records import size_of
from ringcoll.kernels.layouts.shared import PAUSES, LinkClock, Pause

_CLOCK_BYTES = size_of(LinkClock)


@compiled
def _pause(clock: LinkClock, number: int) -> Pause:
    return rows(Pause, address_of(clock) + _CLOCK_BYTES, PAUSES)[number & (PAUSES - 1)]


@compiled
def _book(clock: LinkClock, ready: int, duration: int) -> int:
    first = clock.pauses
    while first > max(clock.pauses - PAUSES, 0) and _pause(clock, first - 1).end > ready:
        first -= 1
    for number in range(first, clock.pauses):
        pause = _pause(clock, number)
        start = max(pause.start, ready)
        if start < pause.end:
            pause.start = min(start + duration, pause.end)
            duration -= pause.start - start
            if duration == 0:
                return pause.start
    if ready > clock.busy_until:
        pause = _pause(clock, clock.pauses)
        pause.start, pause.end = clock.busy_until, ready
        clock.pauses += 1
    clock.busy_until = max(clock.busy_until, ready) + duration
    return clock.busy_until


@compiled
def occupy(clock: LinkClock, ready: int, duration: int) -> int:
    """Queue on a link or port. Returns when the message has passed it."""
    lock(clock.lock)
    passed = _book(clock, ready, duration)
    unlock(clock.lock)
    return passed
