"""Values by key, for compiled code to look up. Both sides hold the GIL, which keeps them apart."""

import ctypes
from typing import Any

from ringcoll.kernels.dialect.records import Record, address_in_python, span_of
from ringcoll.kernels.dialect.types import NULL, Address, Span

BUCKETS = 256


class Listing(Record):
    """What a key stands for: a record, a number, or both."""

    key: int
    record: Address = NULL
    number: int = 0
    next: "Listing | None" = None


Buckets = Span[Listing | None]


def bucket_of(key: int) -> int:
    """Handles differ in their lowest bits, and addresses above those."""
    return (key ^ key >> 6 ^ key >> 14) & (BUCKETS - 1)


class Index:
    """Several listings may have one key. A change takes effect in one store, so no interruption leaves half of it."""

    def __init__(self) -> None:
        self._heads = (ctypes.c_int64 * BUCKETS)()
        self.buckets: Buckets = span_of(self._heads)
        self._alive: dict[int, tuple[Any, ...]] = {}

    def __len__(self) -> int:
        return len(self._alive)

    def add(self, key: int, record: Record | None, *beside: object, number: int = 0) -> Listing:
        """The record is kept alive, and so is whatever is added beside it."""
        listing = Listing(key, NULL if record is None else address_in_python(record), number)
        address, bucket = address_in_python(listing), bucket_of(key)
        self._alive[address], link = (listing, record, *beside), _link_of(listing)
        link.value, self._heads[bucket] = self._heads[bucket], address  # no call, so no other thread, between
        return listing

    def remove(self, listing: Listing) -> None:
        address = address_in_python(listing)
        link = ctypes.c_int64.from_buffer(self._heads, 8 * bucket_of(listing.key))
        while link.value and link.value != address:  # a hidden listing is in no chain
            link = _link_of(Listing.from_address(link.value))
        if link.value:
            link.value = _link_of(listing).value
        del self._alive[address]

    def hide(self) -> None:
        """Make every lookup miss, but keep the records for calls that have found them already."""
        ctypes.memset(self._heads, 0, ctypes.sizeof(self._heads))


def _link_of(listing: Listing) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(address_in_python(listing) + Listing.c_fields["next"][0])
