"""Records by key, for compiled code to look up. Both sides hold the interpreter's lock, which keeps them apart."""

import ctypes
from typing import Any

from ringcoll.kernels.layouts.record import BUCKETS, Listed, bucket_of


class Index:
    """Several records may have one key. Each is kept alive, with whatever was added beside it."""

    def __init__(self) -> None:
        self._buckets = (ctypes.c_int64 * BUCKETS)()
        self.address = ctypes.addressof(self._buckets)
        self._alive: dict[int, tuple[Any, ...]] = {}

    def __len__(self) -> int:
        return len(self._alive)

    def add(self, record: Any, *beside: object) -> int:
        """Returns the record's address."""
        address, bucket = ctypes.addressof(record), bucket_of(record.key)
        self._alive[address] = record, *beside
        record.next, self._buckets[bucket] = self._buckets[bucket], address  # no call, so no other thread, between
        return address

    def remove(self, record: Any) -> None:
        address, bucket = ctypes.addressof(record), bucket_of(record.key)
        link = self._buckets[bucket]
        if link == address:
            self._buckets[bucket] = record.next
        while link and link != address:  # a hidden record is in no chain
            earlier = Listed.from_address(link)
            link = earlier.next
            if link == address:
                earlier.next = record.next
        del self._alive[address]

    def hide(self) -> None:
        """Make every lookup miss, but keep the records for calls that have found them already."""
        ctypes.memset(self._buckets, 0, ctypes.sizeof(self._buckets))

    def clear(self) -> None:
        self.hide()
        self._alive.clear()
