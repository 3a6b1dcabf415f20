"""Sums and copies of which a source or the result is compressed. They go part by part, through the first cache.

A compressed value is rounded once, where it is made, and every rank then uses that rounded value. So all get the same
bits.
"""

from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.libc import memcpy
from ringcoll.kernels.dialect.types import NULL, Address, Span
from ringcoll.kernels.layouts.memory import BLOCK_ITEMS, BOUNCE_BYTES, Argument, Codec, Copier
from ringcoll.kernels.memory.strided import pack, unpack

_PART_ITEMS = 2 * BLOCK_ITEMS
_PART_BYTES = 8 * _PART_ITEMS
# Four parts lie in the bounce buffer.
_TOTAL, _FLAT, _UNROUNDED, _COMPRESSED = range(0, BOUNCE_BYTES, _PART_BYTES)


@compiled
def compressed_bytes(codec: Codec, count: int) -> int:
    return count * codec.compressed_item_bytes + (count + BLOCK_ITEMS - 1) // BLOCK_ITEMS * codec.scale_bytes


@compiled
def _add(room: Address, codec: Codec, source: Argument, start: int, count: int, adds: bool, rounds: bool) -> None:
    side, offset = source.side, start * codec.item_bytes
    address = room + _FLAT if side else source.address + (offset << source.widening)
    if side:
        pack(side, source.offset + offset, address, count * codec.item_bytes)
    if source.is_compressed and source.is_slot:
        codec.expand(room + _TOTAL, source.address + compressed_bytes(codec, start), count, adds)
    elif source.is_compressed and rounds:
        codec.read(room + _UNROUNDED, address, count, False)
        codec.compress(room + _COMPRESSED, room + _UNROUNDED, count, 0)
        codec.expand(room + _TOTAL, room + _COMPRESSED, count, adds)
    elif source.widening:
        codec.read_wide(room + _TOTAL, address, count, adds)
    else:
        codec.read(room + _TOTAL, address, count, adds)


@compiled
def _store(room: Address, codec: Codec, target: Argument, start: int, count: int, divisor: int) -> None:
    side, offset = target.side, start * codec.item_bytes
    if side:
        codec.write(room + _FLAT, room + _TOTAL, count, divisor)
        unpack(side, target.offset + offset, room + _FLAT, count * codec.item_bytes)
    elif target.widening:
        codec.write_wide(target.address + (offset << 1), room + _TOTAL, count, divisor)
    else:
        codec.write(target.address + offset, room + _TOTAL, count, divisor)


@compiled
def convert(
    copier: Copier, codec: Codec, arguments: Span[Argument], sources: int, count: int, finishes: bool, compresses: bool
) -> None:
    """Sum the first arguments into each of the others. With `compresses`, the result is a compressed value."""
    room, first, divisor = copier.bounce, arguments[0], codec.divisor if finishes else 0
    for start in range(0, count, _PART_ITEMS):
        part, offset, compressed = min(_PART_ITEMS, count - start), compressed_bytes(codec, start), NULL
        if sources == 1 and first.is_slot and compresses:
            compressed = first.address + offset
        else:
            for index in range(sources):
                _add(room, codec, arguments[index], start, part, adds=index > 0, rounds=sources > 1)
            if compresses:
                slot = arguments[sources]
                compressed = slot.address + offset if slot.is_compressed else room + _COMPRESSED
                codec.compress(compressed, room + _TOTAL, part, divisor)
        for target in arguments[sources:]:
            if not target.is_compressed:
                if compressed:
                    codec.expand(room + _TOTAL, compressed, part, False)
                _store(room, codec, target, start, part, 0 if compressed else divisor)
            elif target.address + offset != compressed:
                memcpy(target.address + offset, compressed, compressed_bytes(codec, part))
