"""The arrays from `empty()`, which lie in the first half of their process's shared heap."""

import ctypes
import math
import mmap
import os
import sys
import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from ringcoll.runtime.signals import when_freed
from ringcoll.runtime.team.heaps import OwnHeap, madvise

_STAGGER_BYTES = 256  # between ranks, so that their arrays' elements do not share cache sets


class Heap:
    def __init__(self, heap: OwnHeap) -> None:
        self._address, self._free = heap.address, [(0, heap.size // 2)]
        self._returned: list[tuple[int, int]] = []  # a finaliser may run at any moment, so it only appends
        self._pid, self._lock = os.getpid(), threading.RLock()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype, rank: int) -> np.ndarray:
        """The memory is freed with the array's last view."""
        size, lead = math.prod(shape) * dtype.itemsize, rank * _STAGGER_BYTES % mmap.PAGESIZE
        length = -(-(lead + size) // mmap.PAGESIZE) * mmap.PAGESIZE
        with self._lock:
            start = self._take(length)
        madvise(self._address + start, length, mmap.MADV_DODUMP)
        owner = (ctypes.c_char * size).from_address(self._address + start + lead)
        when_freed(owner, partial(self._give_back, start, length))
        return np.frombuffer(memoryview(owner), np.uint8).view(dtype).reshape(shape)

    def _take(self, length: int) -> int:
        while self._returned:
            self._free.append(self._returned.pop())
        merged: list[tuple[int, int]] = []
        for start, room in sorted(self._free):
            if merged and sum(merged[-1]) == start:
                merged[-1] = merged[-1][0], merged[-1][1] + room
            else:
                merged.append((start, room))
        self._free = merged
        for index, (start, room) in enumerate(merged):
            if room >= length:
                merged[index] = start + length, room - length
                return start
        raise MemoryError(f"no room for {length:,} more bytes of shared arrays on this host")

    def _give_back(self, start: int, length: int, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """A forked child shares these pages, and must leave them. At exit a peer may still have a message to read."""
        if not is_finalizing() and os.getpid() == self._pid:
            for advice in (mmap.MADV_REMOVE, mmap.MADV_DONTDUMP):
                madvise(self._address + start, length, advice)
            self._returned.append((start, length))


_heaps: dict[OwnHeap, Heap] = {}


def shared_array(heap: OwnHeap, shape: tuple[int, ...], dtype: np.dtype, rank: int) -> np.ndarray:
    return (_heaps.get(heap) or _heaps.setdefault(heap, Heap(heap))).empty(shape, dtype, rank)
