"""A trial, on a clock that the test keeps, comes to share arrays just where a whole step then takes less time."""

import ctypes
import random

import pytest

from ringcoll.kernels.cache import symbol
from ringcoll.kernels.layouts.sharing import Trial


def choices(costs, seed=0):
    """Each cost is a step's ns a byte: with private arrays, and with shared ones. Sizes and times vary."""
    should_share = ctypes.CFUNCTYPE(ctypes.c_bool, *[ctypes.c_int64] * 4)(symbol("should_share"))
    chance, trial, now, made = random.Random(seed), Trial(), 1, []
    for cost in costs:
        size = chance.randrange(40_000, 400_000)
        made.append(should_share(ctypes.addressof(trial), 1, size, now))
        now += int(size * cost[made[-1]] * chance.uniform(0.9, 1.1))
    return made


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("shares", [False, True])
def test_the_faster_way_serves_nearly_all_calls(shares, seed):
    made = choices([(1.3, 1) if shares else (1, 1.3)] * 10_000, seed)
    assert made.count(shares) > 0.98 * len(made)


def test_one_long_pause_changes_nothing():
    for pause in range(80):
        costs = [(1000, 1000) if step == pause else (1, 1.3) for step in range(150)]
        assert not any(choices(costs)[110:])


def test_a_change_in_the_program_is_followed():
    made = choices([(1, 2)] * 300 + [(2, 1)] * 1400)
    assert not made[299] and all(made[1200:])
