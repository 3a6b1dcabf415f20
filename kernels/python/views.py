"""Reads any array or buffer into a `View`. Only an object of a new or unusual type goes through Python."""

from typing import Any

from ringcoll.kernels.codegen.machine import C_INT, address_of, compiled, inlined, ints, octets, words
from ringcoll.kernels.executor.records import axis_at, element_at
from ringcoll.kernels.layouts.call import ENDLESS
from ringcoll.kernels.layouts.python import C_CONTIGUOUS, WRITEABLE
from ringcoll.kernels.python.objects import (
    array_at,
    as_list,
    as_word,
    call_objects,
    call_word,
    clear_error,
    dict_item,
    drop,
    error_occurred,
    find,
    get_buffer,
    in_set,
    interpreter,
    kept,
    list_item,
    list_size,
    release_buffer,
    taken_word,
    tuple_item,
    type_of,
)
from ringcoll.kernels.python.tensors import read_tensor

_WITH_STRIDES_AND_FORMAT = 0x1C  # PyBUF_RECORDS_RO
_MOST_COUNT = 1 << 56


@compiled
def element_of(dtype: int) -> int:
    """Zero with an exception set, if no collective takes this type."""
    python = interpreter()
    element = find(python.elements, dtype)
    if not element:
        known = dict_item(python.elements_by_value, dtype)
        element = as_word(known) if known else taken_word(call_objects(python.learn_element, dtype, 0))
    return element


@compiled
def is_array(value: int) -> bool:
    python = interpreter()
    return type_of(value) == python.array_type or in_set(python.array_types, type_of(value))


@inlined
def release_view(view: Any) -> None:
    if view.export.exporter:
        release_buffer(address_of(view.export))
        view.export.exporter = 0
    owner, view.owner = view.owner, 0
    drop(owner)


@compiled
def _read_export(view: Any, value: int) -> bool:
    """Returns False, with no exception, unless it is a buffer of plain numbers."""
    python, export = interpreter(), view.export
    if not in_set(python.buffer_types, type_of(value)):
        return False
    if not get_buffer(value, address_of(export), _WITH_STRIDES_AND_FORMAT):
        return False
    letter = octets(export.format)[0]
    view.element = words(python.elements_by_format)[letter & 127] if letter and not octets(export.format)[1] else 0
    view.address, view.axes = export.address, export.read_only_and_axes >> 32
    view.shape, view.steps = export.shape, export.strides
    view.flags = 0 if export.read_only_and_axes & C_INT else WRITEABLE
    if not view.element or (view.axes and not export.strides):
        release_view(view)
    return view.element != 0 and (view.axes == 0 or export.strides != 0)


@compiled
def _find_strides(view: Any) -> int:
    """Join the axes that follow on from each other. Returns the address of the strides, or zero if there is no gap."""
    strides, element = view.strides, element_at(view.element, 0)
    run, count = element.item_bytes, 0
    for axis in range(view.axes - 1, -1, -1):
        length, step = words(view.shape)[axis], words(view.steps)[axis]
        if length == 1:
            continue
        inner = axis_at(strides.axes, max(count - 1, 0))
        if count == 0 and step == run:
            run *= length
        elif count and step == inner.length * inner.stride:
            inner.length *= length
        else:
            axis_at(strides.axes, count).length, axis_at(strides.axes, count).stride = length, step
            count += 1
    if view.size == 0 or not (count or element.swap_bytes):
        return 0
    strides.axis_count, strides.item_bytes, strides.swap_bytes = max(count, 1), run, element.swap_bytes
    axis_at(strides.axes, strides.axis_count - 1).length = ENDLESS
    view.run.end = run
    return address_of(strides)


@inlined
def _read_array(view: Any, fields: Any) -> bool:
    view.address, view.axes, view.flags = fields.data, fields.axes & C_INT, fields.flags
    view.shape, view.steps, view.element = fields.shape, fields.strides, element_of(fields.dtype)
    return view.element != 0


@compiled
def _read_other(view: Any, value: int, place: int) -> bool:
    if read_tensor(view, value) or _read_export(view, value):
        return True
    view.owner = call_word(interpreter().describe, place, value)
    return view.owner != 0 and _read_array(view, array_at(as_word(tuple_item(view.owner, 0)), 0))


@inlined
def describe(view: Any, side: Any, value: int, place: int) -> bool:
    """Fill a view and its side of a call. `place` names the argument. Returns False with an exception set."""
    view.owner = kept(value) if is_array(value) else 0
    if not (_read_array(view, array_at(value, 0)) if view.owner else _read_other(view, value, place)):
        return False
    view.rows, view.row_bytes = words(view.shape)[0] if view.axes else 1, element_at(view.element, 0).item_bytes
    for axis in range(1, view.axes):
        view.row_bytes *= words(view.shape)[axis]
    view.size = view.rows * view.row_bytes
    is_flat = view.flags & C_CONTIGUOUS and not element_at(view.element, 0).swap_bytes
    side.address, side.size, side.strides = view.address, view.size, 0 if is_flat else _find_strides(view)
    return True


@compiled
def _bounds(view: Any) -> tuple[int, int]:
    low, high = view.address, view.address + element_at(view.element, 0).item_bytes
    for axis in range(view.axes):
        reach = (words(view.shape)[axis] - 1) * words(view.steps)[axis]
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high


@compiled
def may_overlap(a: Any, b: Any) -> bool:
    (a_low, a_high), (b_low, b_high) = _bounds(a), _bounds(b)
    return a.size > 0 and b.size > 0 and a_low < b_high and b_low < a_high


@compiled
def is_part(part: Any, whole: Any, first_row: int) -> bool:
    """Whether `part` is exactly the rows of `whole` from this one on. Their other axes are known to be alike."""
    for axis in range(part.axes):
        if words(part.shape)[axis] > 1 and words(part.steps)[axis] != words(whole.steps)[axis]:
            return False
    start = whole.address + (first_row * words(whole.steps)[0] if whole.axes else 0)
    return part.address == start and element_at(part.element, 0).swap_bytes == element_at(whole.element, 0).swap_bytes


@compiled
def read_integers(value: int, target: int, count: int) -> bool:
    """Copy a sequence of so many integers, none of them huge. Returns False, with no exception, for anything else."""
    python, is_right = interpreter(), True
    array = array_at(value, 0)
    if type_of(value) == python.array_type and (array.dtype == python.int64 or array.dtype == python.int32):
        if array.axes & C_INT != 1 or words(array.shape)[0] != count:
            return False
        for index in range(count):
            address = array.data + index * words(array.strides)[0]
            words(target)[index] = words(address)[0] if array.dtype == python.int64 else ints(address)[0]
    else:
        items = kept(value) if type_of(value) == python.list_type else as_list(value)
        is_right = items != 0 and list_size(items) == count
        for index in range(count if is_right else 0):
            item = list_item(items, index)
            words(target)[index] = as_word(item) if item else -1
            if words(target)[index] == -1 and error_occurred():
                is_right = False
                break
        drop(items)
        if not is_right:
            clear_error()
    for index in range(count):
        is_right &= -_MOST_COUNT < words(target)[index] < _MOST_COUNT
    return is_right


@compiled
def scale_counts(counts: int, count: int, unit: int) -> int:
    """Turn counts into bytes. Returns their sum, or -1 if one is below zero or the sum is beyond any memory."""
    total = 0
    for index in range(count):
        if words(counts)[index] < 0 or total + float(words(counts)[index]) * unit > _MOST_COUNT:
            return -1
        words(counts)[index] *= unit
        total += words(counts)[index]
    return total


@compiled
def fill(target: int, count: int, value: int) -> None:
    for index in range(count):
        words(target)[index] = value


@compiled
def lay_end_to_end(side: Any, count: int) -> int:
    """Start each block where the one before it ends. Returns the end of the last."""
    end = 0
    for index in range(count):
        words(side.starts)[index] = end
        end += words(side.counts)[index]
    return end


@compiled
def only_peer(side: Any, count: int, peer: int, size: int) -> None:
    """The whole side is one block, for this peer. With a peer of -1, it is for all."""
    fill(side.counts, count, size if peer < 0 else 0)
    fill(side.starts, count, 0)
    if peer >= 0:
        words(side.counts)[peer] = size
