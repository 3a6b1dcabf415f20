"""Fills staging slots, through the cache or past it.

A slot that is used again is still in its last reader's cache, and an ordinary store must first win each line back.
Between cores that share no cache, as on most chiplet processors, that can be ten times slower than non-temporal
stores. A virtual machine does not say where its cores are, and may move them. So every few megabytes, a rank times
both ways on the start of a slot. Readers see the same bytes either way, so each rank decides alone, for each plan.
"""

from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.libc import now_ns
from ringcoll.kernels.dialect.machine import full_fence
from ringcoll.kernels.dialect.types import Address
from ringcoll.kernels.layouts.memory import Copier, StorePolicy
from ringcoll.kernels.layouts.words import CACHE_LINE_BYTES
from ringcoll.kernels.memory.copies import LARGE_COPY_BYTES, copy, copy_forwards, copy_lines

LEAST_NON_TEMPORAL_BYTES = 4 << 10  # fewer gain less than the wait for the last line to reach memory
_SAMPLE_BYTES = 16 << 10  # or half the slot. In a shorter one, the wait for its last line would blur the difference
_MOST_VOTES = 3  # so that one interrupted trial changes nothing
_SETTLED, _UNSETTLED = 509, 31  # samples' bytes until the next trial. They are primes, so that trials visit all slots
_PULL_BYTES = 256 << 10  # what a call that stages nothing counts towards the next trial


@compiled
def _time_copy(target: Address, source: Address, size: int, past_cache: bool) -> int:
    start = now_ns()
    copy_lines(target, source, size, past_cache)
    full_fence()
    return now_ns() - start


@compiled
def _try_both(policy: StorePolicy, target: Address, source: Address, sample: int) -> None:
    cached = _time_copy(target, source, sample, past_cache=False)
    uncached = _time_copy(target + sample, source + sample, sample, past_cache=True)
    votes = policy.votes + (1 if cached >= policy.least_gain * uncached else -1)
    policy.votes = min(max(votes, 0), _MOST_VOTES)
    policy.is_non_temporal = 2 * votes > _MOST_VOTES
    policy.until_trial = sample * (_UNSETTLED if votes == policy.votes else _SETTLED)


@compiled
def allows_pulls(policy: StorePolicy) -> bool:
    """For a call whose blocks are large enough. Where non-temporal stores pay, they also beat a pull from the cache."""
    policy.until_trial -= _PULL_BYTES
    return not policy.is_non_temporal and policy.until_trial >= 0


@compiled
def fill_slot(copier: Copier, policy: StorePolicy, slot: Address, source: Address, size: int) -> None:
    """Copy for another rank of this host to read."""
    is_large = size >= LEAST_NON_TEMPORAL_BYTES
    policy.until_trial -= size * is_large
    if is_large and policy.until_trial < 0:
        sample = min(size >> 1 & -CACHE_LINE_BYTES, _SAMPLE_BYTES)
        _try_both(policy, slot, source, sample)
        slot, source, size = slot + 2 * sample, source + 2 * sample, size - 2 * sample
    if is_large and policy.is_non_temporal and size >= CACHE_LINE_BYTES:
        copy_lines(slot, source, size, past_cache=True)
    elif is_large and size < LARGE_COPY_BYTES:
        copy_forwards(copier, slot, source, size)
    else:
        copy(copier, slot, source, size, is_result=False)
