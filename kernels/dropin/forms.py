"""Reads mpi4py's buffer forms: `buf`, `[buf, type]`, `[buf, count, type]` and their kin.

These accept all that mpi4py does. Where one gives up, it returns zero with no exception, and the call goes to
mpi4py, which raises its own error before it communicates.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import (
    C_INT,
    address_of,
    compiled,
    global_record,
    octets,
    quotient,
    remainder,
    rows,
    words,
)
from ringcoll.kernels.layouts.dropin import Datatype, Dropin, Member
from ringcoll.kernels.layouts.python import C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE
from ringcoll.kernels.python.objects import (
    array_at,
    as_list,
    as_word,
    call_objects,
    call_word,
    clear_error,
    dict_item,
    drop,
    find,
    get_buffer,
    has_length,
    interpreter,
    is_given,
    is_instance,
    kept,
    length_of,
    meaning_at,
    member_of,
    taken_word,
    tuple_item,
    type_of,
)
from ringcoll.kernels.python.views import fill, lay_end_to_end, read_integers, release_view

dropin = global_record("dropin_record", Dropin)
datatype_at, member_at = rows(Datatype), rows(Member)

_ANY_CONTIGUOUS, _WRITABLE, _FORMAT = 0x98, 0x1, 0x4  # what to ask of the buffer protocol
_NOT_A_COUNT = -1


@compiled
def handle_of(value: int) -> int:
    return words(value + dropin().handle_offset)[0] & dropin().handle_mask


@compiled
def _is_sequence(value: int) -> bool:
    python, kind = interpreter(), type_of(value)
    if kind == python.list_type or kind == python.tuple_type or kind == python.array_type:
        return kind != python.array_type
    return is_instance(value, python.list_type) or is_instance(value, python.tuple_type)


@compiled
def is_in_place(form: int) -> bool:
    if form == dropin().in_place or form == interpreter().none:
        return True
    return _is_sequence(form) and length_of(form) > 0 and member_of(form, 0) == dropin().in_place


@compiled
def datatype_of(value: int) -> int:
    """Of one of mpi4py's datatypes, a dtype or a type code."""
    own = dropin()
    if is_instance(value, own.datatype_type):
        address = find(own.datatypes, handle_of(value))
    else:
        known = dict_item(own.datatypes_by_key, value)
        address = as_word(known) if known else 0
    if not address:
        address = taken_word(call_objects(own.learn_datatype, value, 0))
        clear_error()
    return address


@compiled
def fields_of(form: int, is_vector: bool) -> tuple[int, int, int, int]:
    """Buffer, count, displacement and datatype, with zero for those that are absent."""
    if not _is_sequence(form):
        return form if is_given(form) else 0, 0, 0, 0
    python, length = interpreter(), length_of(form)
    if not 2 <= length <= 4:
        return 0, 0, 0, 0
    count, displacement = member_of(form, 1), member_of(form, 2) if length == 4 else 0
    datatype = member_of(form, length - 1) if length > 2 else 0
    if length == 2 and (is_instance(count, dropin().datatype_type) or is_instance(count, python.text_type)):
        count, datatype = 0, count
    elif length < 4 and (is_instance(count, python.tuple_type) if is_vector else _is_sequence(count)):
        if length_of(count) != 2:
            return 0, 0, 0, 0
        count, displacement = member_of(count, 0), member_of(count, 1)
    count, displacement = count if is_given(count) else 0, displacement if is_given(displacement) else 0
    return member_of(form, 0), count, displacement, datatype if is_given(datatype) else 0


@compiled
def read_memory(view: Any, buffer: int, given: int, is_written: bool) -> int:
    """Find a buffer's address and size. Returns the datatype that is `given`, or else the buffer's own."""
    own, datatype = dropin(), datatype_of(given) if given else 0
    if not buffer or (given and not datatype):
        return 0
    if type_of(buffer) == interpreter().array_type:
        array = array_at(buffer, 0)
        if not array.flags & (C_CONTIGUOUS | F_CONTIGUOUS) or (is_written and not array.flags & WRITEABLE):
            return 0
        known = find(own.datatypes_by_dtype, array.dtype)
        if known:
            view.owner, view.address = kept(buffer), array.data
            view.size = meaning_at(known, 0).size
            for axis in range(array.axes & C_INT):
                view.size *= words(array.shape)[axis]
            return datatype or meaning_at(known, 0).value
    if buffer == interpreter().none or buffer == own.bottom:
        view.address = view.size = 0
        return datatype
    export = view.export
    if get_buffer(buffer, address_of(export), _ANY_CONTIGUOUS | _WRITABLE * is_written | _FORMAT * (not given)):
        view.address, view.size = export.address, export.size
        letter = octets(export.format)[0] if export.format and not octets(export.format)[1] else 0
        datatype = datatype or words(own.datatypes_by_format)[letter & 127]
        if datatype:
            return datatype
        release_view(view)
    view.owner = call_word(own.find_memory, is_written + 2 * (not given), buffer)
    if not view.owner:
        clear_error()
        return 0
    view.address, view.size = as_word(tuple_item(view.owner, 0)), as_word(tuple_item(view.owner, 1))
    return datatype or as_word(tuple_item(view.owner, 2))


@compiled
def _number(value: int) -> int:
    """Of a count or a displacement, or a number below zero if it is none."""
    number = as_word(value)
    if number == -1:
        clear_error()
    return number


@compiled
def _items_in(size: int, datatype: Any) -> int:
    if size == 0:
        return 0
    if size < 0 or datatype.extent <= 0 or remainder(size, datatype.extent):
        return _NOT_A_COUNT
    return quotient(size, datatype.extent)


@compiled
def _place(view: Any, side: Any, datatype: Any, first: int, end: int, is_reduced: bool) -> None:
    """The side starts at item `first`. `view.rows` is left with the items that lie past the buffer's end."""
    side.address, side.strides = view.address + first * datatype.extent, 0 if is_reduced else datatype.strides
    view.row_bytes, view.rows = datatype.extent if is_reduced else datatype.size, 0
    if datatype.is_predefined and view.size and end > first and (first < 0 or end * datatype.extent > view.size):
        view.rows = first if first < 0 else end


@compiled
def read_even(view: Any, side: Any, form: int, blocks: int, is_written: bool, is_reduced: bool) -> int:
    """A form with equal blocks, whose count is that of one. Returns its datatype."""
    buffer, count, displacement, given = fields_of(form, False)
    address = read_memory(view, buffer, given, is_written)
    if not address:
        return 0
    datatype, first = datatype_at(address, 0), _number(displacement) if displacement else 0
    if first < 0 or (first and not 0 < first * datatype.extent <= view.size):
        return 0
    items = _number(count) * blocks if count else _items_in(view.size - first * datatype.extent, datatype)
    if items < 0 or (blocks > 1 and remainder(items, blocks)) or (items and buffer == interpreter().none):
        return 0
    _place(view, side, datatype, first, first + items, is_reduced)
    side.size = items * view.row_bytes
    return address


@compiled
def _read_each(value: int, target: int, size: int, is_step: bool) -> bool:
    """An integer for each rank. One alone is every rank's count, or the step between their displacements."""
    if has_length(value):
        return read_integers(value, target, size)
    number = _number(value)
    for peer in range(size):
        words(target)[peer] = number * peer if is_step else number
    return number != -1


@compiled
def read_vector(view: Any, side: Any, form: int, size: int, is_written: bool) -> int:
    """A form with a count and a displacement for each rank. Returns its datatype."""
    buffer, counts, displacements, given = fields_of(form, True)
    address = read_memory(view, buffer, given, is_written)
    if not address or (counts and not _read_each(counts, side.counts, size, False)):
        return 0
    datatype = datatype_at(address, 0)
    if not counts:
        items = _items_in(view.size, datatype)
        for peer in range(size):
            words(side.counts)[peer] = items if items < 0 else quotient(items + size - 1 - peer, size)
    if not displacements:
        lay_end_to_end(side, size)
    elif not _read_each(displacements, side.starts, size, True):
        return 0
    first = end = side.size = 0
    for peer in range(size):
        count, start = words(side.counts)[peer], words(side.starts)[peer]
        if count < 0:
            return 0
        if count:
            first, end = min(first, start), max(end, start + count)
    _place(view, side, datatype, first, end, False)
    for peer in range(size):
        words(side.counts)[peer] *= datatype.size
        words(side.starts)[peer] = (words(side.starts)[peer] - first) * datatype.size
        side.size += words(side.counts)[peer]
    return address


@compiled
def read_typed(view: Any, side: Any, form: int, size: int, is_written: bool, strides: int) -> int:
    """`Alltoallw`'s form, with a datatype for each rank and displacements in bytes. Returns the last datatype."""
    length = length_of(form) if _is_sequence(form) else 0
    if not 2 <= length <= 4:
        return 0
    counts, starts, types = member_of(form, 1), member_of(form, length - 2), member_of(form, length - 1)
    if length == 3:
        is_pair = _is_sequence(counts) and length_of(counts) == 2
        counts, starts = member_of(counts, 0) if is_pair else 0, member_of(counts, 1) if is_pair else 0
    if length == 2 or (counts == interpreter().none and starts == interpreter().none):
        fill(side.counts, size, 1)
        fill(side.starts, size, 0)
    elif not (counts and read_integers(counts, side.counts, size) and read_integers(starts, side.starts, size)):
        return 0
    address, listed, byte = 0, as_list(types), dropin().byte
    for peer in range(size if listed and length_of(listed) == size else 0):
        is_right = is_instance(member_of(listed, peer), dropin().datatype_type) and words(side.counts)[peer] >= 0
        datatype = member_of(listed, peer) if words(side.counts)[peer] else byte  # that of no items may be null
        address = datatype_of(datatype) if is_right else 0
        if not address or (peer == 0 and not read_memory(view, member_of(form, 0), byte, is_written)):
            address = 0
            break
        words(side.counts)[peer] *= datatype_at(address, 0).size
        words(strides)[peer] = datatype_at(address, 0).strides
        side.size += words(side.counts)[peer]
    drop(listed)
    clear_error()
    side.address, side.peer_strides, view.row_bytes, view.rows = view.address, strides, 1, 0
    return address
