"""Finds out whether calls of one kind gain from shared arrays, by timing the program's whole step both ways.

A line that a peer has read is in both cores' caches, and the program's next write to it must win it back. That can
cost more than the copy that was saved, and it is paid outside the call. So what counts is the time from one call to
the next. Each rank decides alone, but all count the same calls, so they try the same way at the same time.
"""

from ringcoll.kernels.dialect.builtins import clear
from ringcoll.kernels.dialect.functions import compiled, entry
from ringcoll.kernels.dialect.machine import quotient, remainder
from ringcoll.kernels.layouts.sharing import Trial
from ringcoll.kernels.layouts.table import MOST_SLICES

_MOVING_CALLS, _STAGING_CALLS = 8, MOST_SLICES  # before the first trial, these move the pages and touch every frame
_WINDOW_CALLS, _UNTIMED_CALLS = 10, 2  # the first of a window find the lines where the other way left them
_VOTES = 2  # pairs of windows that one way must win
_LEAST_GAIN = 1.03  # less is a tie, and leaves the arrays private
_LEAST_REST, _MOST_REST = 1024, 32768  # calls between two trials


@compiled
def _vote(trial: Trial, ns_a_byte: float) -> None:
    """After a window with private arrays, which follows one with shared ones."""
    if trial.shared_ns_a_byte * _LEAST_GAIN <= ns_a_byte:
        trial.votes_for += 1
    else:
        trial.votes_against += 1
    if max(trial.votes_for, trial.votes_against) == _VOTES:
        shares = trial.votes_for == _VOTES
        trial.rest = min(2 * trial.rest, _MOST_REST) if trial.rest and shares == trial.shares else _LEAST_REST
        trial.shares, trial.is_decided = shares, True


@entry
@compiled
def should_share(trial: Trial, key: int, size: int, now: int) -> bool:
    """Count a call of this size that starts now. A trial that had another key starts afresh."""
    if trial.key != key:
        clear(trial)
        trial.key, trial.calls = key, -_MOVING_CALLS - _STAGING_CALLS
    if trial.is_decided and trial.calls >= trial.rest:
        trial.calls, trial.is_decided, trial.votes_for, trial.votes_against = 0, False, 0, 0
    count, trial.calls = trial.calls, trial.calls + 1
    if count < 0 or trial.is_decided:
        return count < -_STAGING_CALLS or trial.shares
    place, shares = remainder(count, _WINDOW_CALLS), quotient(count, _WINDOW_CALLS) & 1 == 0
    if place == 0 and count and shares:
        _vote(trial, (now - trial.start_ns) / trial.timed_bytes)
    elif place == 0 and count:
        trial.shared_ns_a_byte = (now - trial.start_ns) / trial.timed_bytes
    if place == _UNTIMED_CALLS:
        trial.start_ns, trial.timed_bytes = now, 0
    trial.timed_bytes += size
    return trial.shares if trial.is_decided else shares
