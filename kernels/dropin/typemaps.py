"""Works out where the bytes of an MPI datatype lie, from the calls that made it.

The layout nests as those calls did, so it takes memory in proportion to their arguments and not to the elements.
"""

from ringcoll.kernels.dialect.builtins import clear, on_stack, rows, view
from ringcoll.kernels.dialect.functions import compiled, with_gil
from ringcoll.kernels.dialect.libc import deallocate
from ringcoll.kernels.dialect.records import Record, size_of
from ringcoll.kernels.dialect.types import Address, Embedded, Span
from ringcoll.kernels.dropin.handles import DROPIN, handle_at
from ringcoll.kernels.layouts.dropin import Combiner, Datatype
from ringcoll.kernels.layouts.memory import Block, Layout
from ringcoll.kernels.layouts.python import Arena
from ringcoll.kernels.layouts.transport import Flag, MpiHandle
from ringcoll.kernels.layouts.words import Word
from ringcoll.kernels.python.arenas import allocate_or_raise, take_from
from ringcoll.kernels.python.objects import find

_DATATYPE_BYTES, _LAYOUT_BYTES, _BLOCK_BYTES = size_of(Datatype), size_of(Layout), size_of(Block)
_INT_BYTES = 4  # of the index in MPI's pair types


class _Envelope(Record):
    """How a datatype was made, and how many arguments of each C type that took."""

    combiner: Combiner
    ints: Embedded[Word]
    addresses: Embedded[Word]
    counts: Embedded[Word]
    datatypes: Embedded[Word]


@with_gil
def require(error: int) -> None:
    if error:
        raise ValueError(f"MPI does not know the datatype, and gives error {error}")


@with_gil
def _read_envelope(handle: MpiHandle, envelope: _Envelope) -> None:
    mpi, combiner = DROPIN.mpi, on_stack(Flag)
    large = mpi.Type_get_envelope_c
    if large:
        require(large(handle, envelope.ints, envelope.addresses, envelope.counts, envelope.datatypes, combiner))
    else:
        ints, addresses, datatypes = on_stack(Flag), on_stack(Flag), on_stack(Flag)
        require(mpi.Type_get_envelope(handle, ints, addresses, datatypes, combiner))
        envelope.ints.value, envelope.addresses.value = ints.value, addresses.value
        envelope.datatypes.value = datatypes.value
    envelope.combiner = Combiner.PREDEFINED
    for index, number in enumerate(mpi.combiners):
        if number == combiner.value:
            envelope.combiner = Combiner(index)


@with_gil
def is_predefined(handle: MpiHandle) -> bool:
    if find(DROPIN.predefined, handle):
        return True
    envelope = on_stack(_Envelope)
    _read_envelope(handle, envelope)
    return envelope.combiner == Combiner.PREDEFINED


@with_gil
def _new_layout(arena: Arena, stride: int, most_blocks: int) -> Layout:
    """With no blocks yet."""
    memory = take_from(arena, _LAYOUT_BYTES + most_blocks * _BLOCK_BYTES)
    layout = view(Layout, memory)
    layout.stride, layout.item_bytes, layout.blocks = stride, 0, rows(Block, memory + _LAYOUT_BYTES, 0)
    return layout


@compiled
def _add_block(layout: Layout, offset: int, size: int, inner: Layout | None) -> None:
    """So many bytes of `inner`'s items. A level that adds no gap is left out, and blocks that touch become one."""
    while inner and len(inner.blocks) == 1:
        only = inner.blocks[0]
        if size > inner.item_bytes and (only.inner or inner.stride != inner.item_bytes):
            break
        offset, inner = offset + only.offset, only.inner
    if not size:
        return
    count = len(layout.blocks)
    if count and not inner:
        last = layout.blocks[count - 1]
        if not last.inner and last.offset + last.end - (layout.blocks[count - 2].end if count > 1 else 0) == offset:
            last.end = layout.item_bytes = layout.item_bytes + size
            return
    layout.blocks, layout.item_bytes = rows(Block, layout.blocks.address, count + 1), layout.item_bytes + size
    block = layout.blocks[count]
    block.offset, block.end, block.inner = offset, layout.item_bytes, inner


@with_gil
def _series(arena: Arena, stride: int, offset: int, size: int, inner: Layout | None) -> Layout:
    """Items that each have so many bytes of `inner`'s."""
    layout = _new_layout(arena, stride, 1)
    _add_block(layout, offset, size, inner)
    return layout


@with_gil
def _of_predefined(arena: Arena, handle: MpiHandle, own: Datatype) -> Layout:
    """Only a pair of a value and an index can have a gap, and its index comes last."""
    first, span, layout = on_stack(Word), on_stack(Word), _new_layout(arena, own.extent, 2)
    require(DROPIN.mpi.Type_get_true_extent_x(handle, first, span))
    index_bytes = 0 if own.size == span.value else _INT_BYTES
    _add_block(layout, first.value, own.size - index_bytes, None)
    _add_block(layout, first.value + span.value - index_bytes, index_bytes, None)
    return layout


@with_gil
def _of_indexed(arena: Arena, own: Datatype, base: Datatype, numbers: Span[int], combiner: Combiner) -> Layout:
    count, has_one_length = numbers[0], combiner in (Combiner.INDEXED_BLOCK, Combiner.HINDEXED_BLOCK)
    unit = base.extent if combiner in (Combiner.INDEXED, Combiner.INDEXED_BLOCK) else 1
    layout = _new_layout(arena, own.extent, count)
    for index, displacement in enumerate(numbers[2 if has_one_length else 1 + count :]):
        _add_block(layout, displacement * unit, numbers[1 if has_one_length else 1 + index] * base.size, base.layout)
    return layout


@with_gil
def _of_struct(arena: Arena, own: Datatype, numbers: Span[int], handles: Address) -> Layout:
    count, handle_bytes = numbers[0], DROPIN.mpi.handle_bytes
    layout = _new_layout(arena, own.extent, count)
    for index in range(count):
        field = describe(arena, handle_at(handles + index * handle_bytes))
        _add_block(layout, numbers[1 + count + index], numbers[1 + index] * field.size, field.layout)
    return layout


@compiled
def _share_of_axis(numbers: Span[int], axis: int) -> tuple[int, int, int, int]:
    """Of a distributed array: this rank's first index, the length and the period of its runs, and their sum.

    The grid of ranks is in C's order, whatever the array's is.
    """
    axes, place, mpi = numbers[2], numbers[1], DROPIN.mpi
    size, how, block = numbers[3 + axis], numbers[3 + axes + axis], numbers[3 + 2 * axes + axis]
    grid = numbers[3 + 3 * axes : 3 + 4 * axes]
    for later in grid[axis + 1 :]:
        place //= later
    ranks, place = grid[axis], place % grid[axis]
    if how == mpi.distribute_none:
        return 0, size, size, size
    if block == mpi.default_block:
        block = 1 if how == mpi.distribute_cyclic else max(-(-size // ranks), 1)
    period = block * ranks
    return place * block, block, period, size // period * block + min(max(size % period - place * block, 0), block)


@with_gil
def _of_array(arena: Arena, own: Datatype, base: Datatype, numbers: Span[int], is_distributed: bool) -> Layout:
    """A subarray, or one rank's part of a distributed array."""
    axes, sizes = (numbers[2], numbers[3:]) if is_distributed else (numbers[0], numbers[1:])
    is_in_c_order = numbers[len(numbers) - 1] == DROPIN.mpi.order_c
    inner, size, stride, offset = base.layout, base.size, base.extent, 0
    for turn in range(axes):
        axis = axes - 1 - turn if is_in_c_order else turn
        if turn:
            inner = _series(arena, stride, 0, size, inner)
        if is_distributed:
            first, run, period, count = _share_of_axis(numbers, axis)
            inner = _series(arena, period * stride, 0, run * size, inner)
        else:
            first, count = sizes[2 * axes + axis], sizes[axes + axis]
        offset, size, stride = offset + first * stride, size * count, stride * sizes[axis]
    return _series(arena, own.extent, offset, size, inner)


@with_gil
def _combine(arena: Arena, own: Datatype, combiner: Combiner, numbers: Span[int], handles: Address) -> Layout:
    if combiner == Combiner.STRUCT:
        return _of_struct(arena, own, numbers, handles)
    base = describe(arena, handle_at(handles))
    if combiner in (Combiner.DUP, Combiner.RESIZED, Combiner.CONTIGUOUS):
        return _series(arena, own.extent, 0, own.size, base.layout)
    if combiner in (Combiner.VECTOR, Combiner.HVECTOR):
        stride = numbers[2] * (base.extent if combiner == Combiner.VECTOR else 1)
        return _series(arena, own.extent, 0, own.size, _series(arena, stride, 0, numbers[1] * base.size, base.layout))
    if combiner in (Combiner.SUBARRAY, Combiner.DARRAY):
        return _of_array(arena, own, base, numbers, combiner == Combiner.DARRAY)
    return _of_indexed(arena, own, base, numbers, combiner)


@with_gil
def _read_contents(
    handle: MpiHandle, envelope: _Envelope, numbers: Span[int], ints: Span[Flag], handles: Address
) -> None:
    """Put a constructor's numbers in the order of its parameters, whichever C types MPI has kept them as."""
    mpi, counts, addresses, types = (
        DROPIN.mpi,
        envelope.counts.value,
        envelope.addresses.value,
        envelope.datatypes.value,
    )
    leading = 1 if envelope.combiner == Combiner.SUBARRAY else 3 if envelope.combiner == Combiner.DARRAY else 0
    large, to_addresses = mpi.Type_get_contents_c, numbers[len(ints) + counts :].address
    if large:
        to_counts = numbers[leading:].address
        require(large(handle, len(ints), addresses, counts, types, ints.address, to_addresses, to_counts, handles))
    else:
        require(mpi.Type_get_contents(handle, len(ints), addresses, types, ints.address, to_addresses, handles))
    for index, each in enumerate(ints):
        numbers[index if index < leading else index + counts] = each.value


@with_gil
def _of_derived(arena: Arena, handle: MpiHandle, own: Datatype, envelope: _Envelope) -> Layout:
    int_count, type_count, handle_bytes = envelope.ints.value, envelope.datatypes.value, DROPIN.mpi.handle_bytes
    number_count, given = int_count + envelope.addresses.value + envelope.counts.value, 0
    memory = allocate_or_raise(8 * (number_count + type_count + int_count), zeroed=False)
    numbers, handles = rows(int, memory, number_count), memory + 8 * number_count
    try:
        _read_contents(handle, envelope, numbers, rows(Flag, handles + 8 * type_count, int_count), handles)
        given = type_count
        return _combine(arena, own, envelope.combiner, numbers, handles)
    finally:
        for index in range(given):  # MPI has given out new references to these
            if not is_predefined(handle_at(handles + index * handle_bytes)):
                DROPIN.mpi.Type_free(handles + index * handle_bytes)
        deallocate(memory)


@with_gil
def describe(arena: Arena, handle: MpiHandle) -> Datatype:
    """A datatype's size, extent and layout, in this arena unless it is a predefined type that is known."""
    known = find(DROPIN.predefined, handle)
    if known:
        return view(Datatype, known.record)
    own, envelope = view(Datatype, take_from(arena, _DATATYPE_BYTES)), on_stack(_Envelope)
    size, lower, extent = on_stack(Word), on_stack(Word), on_stack(Word)
    require(DROPIN.mpi.Type_size_x(handle, size) or DROPIN.mpi.Type_get_extent_x(handle, lower, extent))
    clear(own)
    own.size, own.extent = size.value, extent.value
    if not own.size:
        return own
    _read_envelope(handle, envelope)
    if envelope.combiner == Combiner.PREDEFINED:
        layout = _of_predefined(arena, handle, own)
    else:
        layout = _of_derived(arena, handle, own, envelope)
    assert layout.item_bytes == own.size
    first = layout.blocks[0]
    own.layout = layout if first.inner or first.offset or first.end != own.extent or own.size != own.extent else None
    return own
