"""What Linux says of a rank's memory."""

import os
from pathlib import Path

from ringcoll.runtime.team.heaps import own_heap


def is_shared(array):
    """Whether the middle of an array or a tensor lies in ringcoll's heap."""
    middle = (array.data_ptr() if hasattr(array, "data_ptr") else array.ctypes.data) + array.nbytes // 2
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(bound, 16) for bound in line.split()[0].split("-"))
        if low <= middle < high:
            return "memfd:ringcoll" in line


def heap_bytes():
    return os.fstat(own_heap().descriptor).st_blocks * 512
