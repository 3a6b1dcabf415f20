"""Arrays that a host's other ranks can read where they lie."""

import ctypes
import math
import mmap
import os
from contextlib import suppress
from functools import partial

import numpy as np

from ringcoll.runtime.memory.mappings import address_of_mapping, map_sparse
from ringcoll.runtime.signals import when_freed
from ringcoll.runtime.team.members import Team

_ADDRESS_BYTES = 1 << 42  # the most address space that one heap takes; only pages in use take memory
_STAGGER_BYTES = 256  # between ranks, so that their arrays' elements do not share cache sets


class Heap:
    """Collective. One sparse file for the ranks of `group`, in which each has a window of its own."""

    def __init__(self, team: Team, group: list[int]) -> None:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        window = min(min(team.share(memory)), _ADDRESS_BYTES // len(group)) // mmap.PAGESIZE * mmap.PAGESIZE
        self._mapping = map_sparse(team, group, window * len(group))
        self.address = address_of_mapping(self._mapping) if self._mapping else 0
        self.size = window * len(group) if self._mapping else 0
        self._free = [(window * group.index(team.rank), window)]
        self._returned: list[tuple[int, int]] = []  # a finaliser may run at any moment, so it only appends
        self._lead = group.index(team.rank) * _STAGGER_BYTES % mmap.PAGESIZE
        self._pid = os.getpid()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """An ordinary array where memory cannot be shared. The memory is freed with the array's last view."""
        size = math.prod(shape) * dtype.itemsize
        if not (self._mapping and size):
            return np.empty(shape, dtype)
        length = -(-(self._lead + size) // mmap.PAGESIZE) * mmap.PAGESIZE
        start = self._take(length)
        owner = (ctypes.c_char * size).from_buffer(self._mapping, start + self._lead)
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

    def _give_back(self, start: int, length: int) -> None:
        if self._mapping and os.getpid() == self._pid:  # a forked child shares these pages, and must leave them
            with suppress(OSError):
                self._mapping.madvise(mmap.MADV_REMOVE, start, length)
            self._returned.append((start, length))
