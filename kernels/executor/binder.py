"""Binds a plan to a call's lengths: cuts the buffer into slices, and lays out a frame.

Every rank does the same arithmetic on the same lengths, so all find the same slots and no addresses travel.
"""

import ctypes
from typing import Any

from ringcoll.kernels.codegen.machine import (
    address_of,
    compiled,
    copy_fixed,
    doubles,
    inlined,
    mix,
    quotient,
    round_up,
    words,
)
from ringcoll.kernels.executor.records import chunk_at, extent_at, host_at, region_at, slot_at, table_at
from ringcoll.kernels.layouts.plan import Pool
from ringcoll.kernels.layouts.shared import LINE_BYTES, Header
from ringcoll.kernels.layouts.table import Chunk

_HEADER_BYTES, _POOL_BYTES = ctypes.sizeof(Header), ctypes.sizeof(Pool)
_START, _STOP = Chunk.start.offset, Chunk.stop.offset  # type: ignore[attr-defined]
_VECTOR_BYTES = 64
_PACKED_BYTES = 512  # up to here a slot starts in its flag's cache line; beyond, alignment is worth more
_WHOLE = 2.0**52  # adding this rounds a double to a whole number, with ties to even


@compiled
def _cut(items: int, fraction: int) -> int:
    return int(items * doubles(fraction)[0] + _WHOLE - _WHOLE)


@compiled
def _measure_chunks(state: Any, call: Any, plan: Any, table: Any) -> int:
    """Find each chunk's length, and its offsets in the input and the output. Returns the longest.

    Chunks depend on the count alone, never on the slicing, so a repeat gives the same bits.
    """
    longest, offsets, per_block = 0, words(plan.offsets), quotient(table.chunk_count, state.size)
    for source in range(state.size if table.transposes else 1):
        block, items = -1, 0
        for index in range(table.chunk_count):
            chunk = chunk_at(table.chunks, index)
            if chunk.block != block:
                block = chunk.block
                size = words(call.blocks)[source * call.row_words + block] if table.blocked else call.size
                items = quotient(size, plan.item_bytes)
            start = _cut(items, address_of(chunk) + _START)
            length = _cut(items, address_of(chunk) + _STOP) - start
            extent_at(plan.extents, source * table.chunk_count + index).length = length
            longest, start = max(longest, length), start * plan.item_bytes
            if not table.blocked:
                offsets[index] = offsets[table.chunk_count + index] = start
            elif not table.transposes:
                offsets[index] = words(call.input.starts)[block] + start
                offsets[table.chunk_count + index] = words(call.output.starts)[block] + start
            else:
                if source == state.rank:
                    offsets[index] = words(call.input.starts)[block] + start
                if block == state.rank:  # it arrives in the source's block
                    arrival = table.chunk_count + index + (source - block) * per_block
                    offsets[arrival] = words(call.output.starts)[source] + start
    return longest


@compiled
def _piece(plan: Any, length: int, slices: int) -> int:
    if slices == 1:
        return length
    unit = 1 if plan.lane_window else max(quotient(_VECTOR_BYTES, plan.item_bytes), 1)  # paced slices must be even
    return round_up(quotient(length + slices - 1, slices), unit)


@compiled
def _slot_bytes(plan: Any, slot: Any, alignment: int) -> int:
    return round_up(extent_at(plan.extents, slot.extent).piece * plan.item_bytes << slot.widening, alignment)


@compiled
def _bytes_per_rank(plan: Any, table: Any, alignment: int, lead: int) -> float:
    """The most that a slice needs on any host."""
    needs, most = words(plan.host_bytes), 0.0
    for host in range(table.host_count):
        needs[host] = host_at(table.hosts, host).regions * (lead + LINE_BYTES)
    for index in range(table.slot_count):
        slot = slot_at(table.slots, index)
        needs[slot.host] += _slot_bytes(plan, slot, alignment)
    for host in range(table.host_count):
        most = max(most, needs[host] / host_at(table.hosts, host).ranks)
    return most


@compiled
def _lay_out(plan: Any, table: Any, alignment: int, lead: int, slack: int) -> int:
    """This host's frame. `lead` is the bytes from a region's start to its first slot. Returns where the last ends.

    A region skips ahead to its writer's share of the frame, for as long as the `slack` lasts.
    """
    offset = first = 0
    for index in range(table.region_count):
        region = region_at(plan.regions, index)
        share = words(table.region_writers)[index] * plan.binding.pool.bytes_per_rank
        skip = min(max(share - offset, 0), slack) & -LINE_BYTES
        offset, slack = offset + skip + lead, slack - skip
        region.offset = offset - _HEADER_BYTES
        for slot in range(first, words(table.region_ends)[index]):
            words(plan.offsets)[2 * table.chunk_count + slot] = offset
            offset += _slot_bytes(plan, slot_at(table.slots, slot), alignment)
        region.size = offset - region.offset
        first, offset = words(table.region_ends)[index], round_up(offset, LINE_BYTES)
    return offset


@compiled
def _slice(state: Any, call: Any, plan: Any, table: Any, longest: int) -> bool:
    """Choose the pool, and the fewest slices that fit it. Paced slices come in whole rounds of one window."""
    slices = unit = plan.window if plan.lane_window else 1
    if call.size > plan.least_slice_bytes:
        slice_bytes = min(max(quotient(call.size, plan.slice_parts), plan.least_slice_bytes), plan.most_slice_bytes)
        slices *= quotient(call.size + slice_bytes - 1, slice_bytes)
    while True:
        for index in range(table.chunk_count * (state.size if table.transposes else 1)):
            extent = extent_at(plan.extents, index)
            extent.piece = _piece(plan, extent.length, slices)
        is_packed = _piece(plan, longest, slices) * plan.item_bytes <= _PACKED_BYTES
        alignment, lead = (1, _HEADER_BYTES) if is_packed else (_VECTOR_BYTES, LINE_BYTES)
        need = _bytes_per_rank(plan, table, alignment, lead)
        if need <= plan.large.bytes_per_rank:
            break
        if slices * max(_VECTOR_BYTES, plan.item_bytes) >= longest * plan.item_bytes:
            return False
        slices = max(slices + unit, quotient(int(slices * need / plan.large.bytes_per_rank), unit) * unit)
    binding = plan.binding
    is_small = slices == 1 and need <= plan.small.bytes_per_rank and not plan.lane_window
    copy_fixed(address_of(binding.pool), address_of(plan.small) if is_small else address_of(plan.large), _POOL_BYTES)
    binding.slices, binding.window = slices, min(plan.window, binding.pool.frame_mask + 1)
    binding.pulls = longest * plan.item_bytes >= plan.pulling_bytes
    binding.lends = call.size >= plan.lending_bytes or binding.pulls
    binding.slowdown = quotient(plan.pace_bytes * slices, max(call.size, 1)) + 1 if plan.pace_bytes else 1
    end = _lay_out(plan, table, alignment, lead, 0)
    if plan.stays_near:
        _lay_out(plan, table, alignment, lead, binding.pool.frame_bytes - end)
    return True


@compiled
def _rebind(state: Any, call: Any, plan: Any, table: Any, lengths: int) -> bool:
    plan.binding.slices, plan.binding.lengths = 0, lengths
    return _slice(state, call, plan, table, _measure_chunks(state, call, plan, table))


@inlined
def bind(state: Any, call: Any, plan: Any) -> bool:
    """Returns False if even the thinnest slice would overfill a frame."""
    table, lengths = table_at(plan.table, 0), mix(call.counts_hash + 1, call.size)
    if table.blocked:
        for block in range(state.size):
            lengths = mix(mix(lengths, words(call.input.starts)[block]), words(call.output.starts)[block])
    return (plan.binding.lengths == lengths and plan.binding.slices != 0) or _rebind(state, call, plan, table, lengths)
