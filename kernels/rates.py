"""Measures the machine once, when its kernels are built and its ranks are asleep."""

import math
import os
import time
import timeit

import numpy as np

_LEAST_BYTES, _MOST_BYTES = 16 << 10, 128 << 10
_TURNS = 2000


def _switch_seconds() -> float:
    """Two processes take turns on one core. Each counts its own time, so others there do not matter."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    child, rounds = os.fork(), []
    for _ in range(10):
        start = time.thread_time()
        for _ in range(_TURNS):
            os.sched_yield()
        rounds.append((time.thread_time() - start) / _TURNS)
    if not child:
        os._exit(0)
    os.waitpid(child, 0)
    return sorted(rounds)[len(rounds) // 2]


def turn_bytes() -> int:
    """What a core copies in the time that it takes to switch to another rank, as a power of two."""
    source, target = np.ones((2, 128 << 10), np.uint8)
    rate = 20 * len(source) / min(timeit.repeat(lambda: np.copyto(target, source), number=20, repeat=20))
    return min(max(1 << round(math.log2(max(rate * _switch_seconds(), 1))), _LEAST_BYTES), _MOST_BYTES)
