"""Copies between a side that may have gaps, or the other byte order, and adjacent bytes."""

from ringcoll.kernels.dialect.functions import compiled, inlined
from ringcoll.kernels.dialect.libc import memcpy
from ringcoll.kernels.dialect.machine import copy_swapped, quotient, remainder
from ringcoll.kernels.dialect.types import NULL, Address
from ringcoll.kernels.layouts.memory import Layout, Side


@compiled
def _copy_runs(to: Address, to_step: int, at: Address, at_step: int, size: int, count: int, swap_bytes: int) -> None:
    """The usual sizes have loops of their own, in which a copy is one instruction."""
    if swap_bytes:
        for run in range(count):
            for offset in range(0, size, swap_bytes):
                copy_swapped(to + run * to_step + offset, at + run * at_step + offset, swap_bytes)
    elif size == 8:
        for run in range(count):
            memcpy(to + run * to_step, at + run * at_step, 8)
    elif size == 4:
        for run in range(count):
            memcpy(to + run * to_step, at + run * at_step, 4)
    elif size == 16:
        for run in range(count):
            memcpy(to + run * to_step, at + run * at_step, 16)
    else:
        for run in range(count):
            memcpy(to + run * to_step, at + run * at_step, size)


@compiled
def _item_at(layout: Layout, start: int) -> tuple[int, int]:
    """The item that has this byte, and the byte's place in it."""
    if start < layout.item_bytes:
        return 0, start
    return quotient(start, layout.item_bytes), remainder(start, layout.item_bytes)


@compiled
def _block_at(layout: Layout, inside: int) -> int:
    low, high = 0, len(layout.blocks) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if layout.blocks[middle].end <= inside else (low, middle)
    return low


@compiled
def _copy(layout: Layout, base: Address, start: int, flat: Address, size: int, swap_bytes: int, packs: bool) -> None:
    """Whole items go together, a block of each at a time. An item at either end may be taken in part."""
    item, inside = _item_at(layout, start)
    while size > 0:
        length = min(layout.item_bytes - inside, size)
        count = quotient(size, length) if length == layout.item_bytes and size > length else 1
        index, done = _block_at(layout, inside), 0
        while done < length:
            block, skipped = layout.blocks[index], inside + done - (layout.blocks[index - 1].end if index else 0)
            part, first, inner = min(block.end - inside - done, length - done), base + item * layout.stride, block.inner
            if inner and part:
                for each in range(count):
                    spread = first + each * layout.stride + block.offset
                    _copy(inner, spread, skipped, flat + each * length + done, part, swap_bytes, packs)
            elif packs:
                _copy_runs(flat + done, length, first + block.offset + skipped, layout.stride, part, count, swap_bytes)
            else:
                _copy_runs(first + block.offset + skipped, layout.stride, flat + done, length, part, count, swap_bytes)
            index, done = index + 1, done + part
        item, inside, flat, size = item + count, 0, flat + length * count, size - length * count


@compiled
def pack(side: Side, start: int, flat: Address, size: int) -> None:
    """Copy some of a side's bytes to `flat`. `start` counts its bytes in order, without the gaps."""
    layout = side.layout
    if not layout:
        memcpy(flat, side.address + start, size)
    elif size:
        _copy(layout, side.address, start, flat, size, side.swap_bytes, packs=True)


@compiled
def unpack(side: Side, start: int, flat: Address, size: int) -> None:
    """Copy to a side from `flat`."""
    layout = side.layout
    if not layout:
        memcpy(side.address + start, flat, size)
    elif size:
        _copy(layout, side.address, start, flat, size, side.swap_bytes, packs=False)


@compiled
def _adjacent(layout: Layout, base: Address, start: int, size: int) -> Address:
    item, inside = _item_at(layout, start)
    index = _block_at(layout, inside)
    block, skipped = layout.blocks[index], inside - (layout.blocks[index - 1].end if index else 0)
    first, inner = base + item * layout.stride + block.offset, block.inner
    if inside + size > block.end:
        return NULL
    return _adjacent(inner, first, skipped, size) if inner else first + skipped


@inlined
@compiled
def flat_address(side: Side, start: int, size: int) -> Address:
    """Where some of a side's bytes lie, or null unless they are adjacent and in the machine's order."""
    layout = side.layout
    if not layout:
        return side.address + start
    return _adjacent(layout, side.address, start, size) if size and not side.swap_bytes else NULL
