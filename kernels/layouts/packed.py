"""Puts a record and the arrays that it points to side by side.

A rank that shares its core returns to a cold TLB, so each page that a call touches costs a page walk.
"""

import ctypes
from collections.abc import Iterable
from typing import TypeVar

from ringcoll.kernels.layouts.record import Record

Packed = TypeVar("Packed", bound=Record)
_ALIGNMENT = 16


def rows(records: Iterable[Record]) -> bytes:
    return b"".join(map(bytes, records))


def rows_at(kind: type[Packed], address: int, first: int, end: int) -> list[Packed]:
    """Views of some rows of a packed array."""
    return [kind.from_address(address + index * ctypes.sizeof(kind)) for index in range(first, end)]


def blank(kind: type[Record] | type[ctypes.c_int64], count: int) -> bytes:
    return bytes(ctypes.sizeof(kind) * count)


def pack(kind: type[Packed], **fields: int | bytes | Record) -> Packed:
    """A field that is given as bytes gets their address. The record keeps them alive."""
    content, offsets = bytearray(ctypes.sizeof(kind)), {}
    for name, value in fields.items():
        if isinstance(value, bytes):
            content += bytes(-len(content) % _ALIGNMENT)
            offsets[name] = len(content)
            content += value
    record = kind.from_buffer(content)
    for name, value in fields.items():
        setattr(record, name, ctypes.addressof(record) + offsets[name] if name in offsets else value)
    return record


def words_at(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))
