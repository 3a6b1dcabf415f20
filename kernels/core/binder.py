"""Binds a plan to a call's lengths: cuts the buffer into slices, and lays out a frame.

Every rank does the same arithmetic on the same lengths, so all find the same slots and no addresses travel.
"""

from ringcoll.kernels.core.frames import bytes_of
from ringcoll.kernels.dialect.builtins import assign
from ringcoll.kernels.dialect.functions import compiled, inlined
from ringcoll.kernels.dialect.machine import mix, quotient, round_up
from ringcoll.kernels.dialect.records import size_of
from ringcoll.kernels.layouts.call import Call
from ringcoll.kernels.layouts.plan import Plan
from ringcoll.kernels.layouts.shared import LINE_BYTES, Header
from ringcoll.kernels.layouts.state import State
from ringcoll.kernels.layouts.table import SlotRow, Table

_HEADER_BYTES = size_of(Header)
_VECTOR_BYTES = 64
_PACKED_BYTES = 512  # up to here a slot starts in its flag's cache line; beyond, alignment is worth more
_WHOLE = 2.0**52  # adding this rounds a double to a whole number, with ties to even


@compiled
def _cut(items: int, fraction: float) -> int:
    return int(items * fraction + _WHOLE - _WHOLE)


@compiled
def _measure_chunks(state: State, call: Call, plan: Plan, table: Table) -> int:
    """Find each chunk's length, and its offsets in the input and the output. Returns the longest.

    Chunks depend on the count alone, never on the slicing, so a repeat gives the same bits.
    """
    longest, offsets, chunks = 0, plan.offsets, len(table.chunks)
    per_block = quotient(chunks, state.size)
    for source in range(state.size if table.transposes else 1):
        block, items = -1, 0
        for index, chunk in enumerate(table.chunks):
            if chunk.block != block:
                block = chunk.block
                size = call.blocks[source * call.row_words + block] if table.blocked else call.size
                items = quotient(size, plan.item_bytes)
            start = _cut(items, chunk.start)
            length = plan.extents[source * chunks + index].length = _cut(items, chunk.stop) - start
            longest, start = max(longest, length), start * plan.item_bytes
            if not table.blocked:
                offsets[index] = offsets[chunks + index] = start
            elif not table.transposes:
                offsets[index] = call.input.starts[block] + start
                offsets[chunks + index] = call.output.starts[block] + start
            else:
                if source == state.rank:
                    offsets[index] = call.input.starts[block] + start
                if block == state.rank:  # it arrives in the source's block
                    offsets[chunks + index + (source - block) * per_block] = call.output.starts[source] + start
    return longest


@compiled
def _piece(plan: Plan, length: int, slices: int) -> int:
    if slices == 1:
        return length
    unit = 1 if plan.lane_window else max(quotient(_VECTOR_BYTES, plan.item_bytes), 1)  # paced slices must be even
    return round_up(quotient(length + slices - 1, slices), unit)


@compiled
def _slot_bytes(plan: Plan, slot: SlotRow, alignment: int) -> int:
    return round_up(bytes_of(plan, plan.extents[slot.extent].piece, slot.widening, slot.is_compressed), alignment)


@compiled
def _bytes_per_rank(plan: Plan, table: Table, alignment: int, lead: int) -> float:
    """The most that a slice needs on any host."""
    needs, most = plan.host_bytes, 0.0
    for index, host in enumerate(table.hosts):
        needs[index] = host.regions * (lead + LINE_BYTES)
    for slot in table.slots:
        needs[slot.host] += _slot_bytes(plan, slot, alignment)
    for index, host in enumerate(table.hosts):
        most = max(most, needs[index] / host.ranks)
    return most


@compiled
def _lay_out(plan: Plan, table: Table, alignment: int, lead: int, slack: int) -> int:
    """This host's frame. `lead` is the bytes from a region's start to its first slot. Returns where the last ends.

    A region skips ahead to its writer's share of the frame, for as long as the `slack` lasts.
    """
    offset = first = 0
    for index, region in enumerate(plan.regions):
        share = table.region_writers[index] * plan.binding.pool.bytes_per_rank
        skip = min(max(share - offset, 0), slack) & -LINE_BYTES
        offset, slack = offset + skip + lead, slack - skip
        region.offset = offset - _HEADER_BYTES
        for slot in range(first, table.region_ends[index]):
            plan.offsets[2 * len(table.chunks) + slot] = offset
            offset += _slot_bytes(plan, table.slots[slot], alignment)
        region.size = offset - region.offset
        first, offset = table.region_ends[index], round_up(offset, LINE_BYTES)
    assert offset <= plan.binding.pool.frame_bytes
    return offset


@compiled
def _slice(call: Call, plan: Plan, table: Table, longest: int) -> bool:
    """Choose the pool, and the fewest slices that fit it. Paced slices come in whole rounds of one window."""
    slices = unit = plan.window if plan.lane_window else 1
    if call.size > plan.least_slice_bytes:
        slice_bytes = min(max(quotient(call.size, plan.slice_parts), plan.least_slice_bytes), plan.most_slice_bytes)
        slices *= quotient(call.size + slice_bytes - 1, slice_bytes)
    while True:
        for extent in plan.extents:
            extent.piece = _piece(plan, extent.length, slices)
        is_packed = _piece(plan, longest, slices) * plan.item_bytes <= _PACKED_BYTES
        alignment, lead = 1 if is_packed else _VECTOR_BYTES, _HEADER_BYTES if is_packed else LINE_BYTES
        need = _bytes_per_rank(plan, table, alignment, lead)
        if need <= plan.large.bytes_per_rank:
            break
        if slices * max(_VECTOR_BYTES, plan.item_bytes) >= longest * plan.item_bytes:
            return False
        slices = max(slices + unit, quotient(int(slices * need / plan.large.bytes_per_rank), unit) * unit)
    binding = plan.binding
    is_small = slices == 1 and need <= plan.small.bytes_per_rank and not plan.lane_window
    assign(binding.pool, plan.small if is_small else plan.large)
    binding.slices, binding.window = slices, min(plan.window, binding.pool.frame_mask + 1)
    binding.pulls = longest * plan.item_bytes >= plan.pulling_bytes
    binding.splits = _piece(plan, longest, slices) * plan.item_bytes >= plan.splitting_bytes
    binding.lends = call.size >= plan.lending_bytes or binding.pulls
    binding.slowdown = quotient(plan.pace_bytes * slices, max(call.size, 1)) + 1 if plan.pace_bytes else 1
    end = _lay_out(plan, table, alignment, lead, 0)
    if plan.stays_near:
        _lay_out(plan, table, alignment, lead, binding.pool.frame_bytes - end)
    return True


@compiled
def _rebind(state: State, call: Call, plan: Plan, table: Table, lengths_hash: int) -> bool:
    plan.binding.slices, plan.binding.lengths_hash = 0, lengths_hash
    return _slice(call, plan, table, _measure_chunks(state, call, plan, table))


@inlined
@compiled
def bind(state: State, call: Call, plan: Plan, table: Table) -> bool:
    """Returns False if even the thinnest slice would overfill a frame."""
    lengths_hash = mix(call.lengths_hash + 1, call.size)
    if table.blocked:
        for block in range(state.size):
            lengths_hash = mix(mix(lengths_hash, call.input.starts[block]), call.output.starts[block])
    is_bound = plan.binding.lengths_hash == lengths_hash and plan.binding.slices != 0
    return is_bound or _rebind(state, call, plan, table, lengths_hash)
