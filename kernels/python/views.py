"""Reads any array or buffer into a `Buffer`. Only an object of a new or unusual type goes through Python."""

from ringcoll.kernels.dialect.builtins import call, own, rows, view
from ringcoll.kernels.dialect.functions import compiled, inlined, with_gil
from ringcoll.kernels.dialect.machine import object_address
from ringcoll.kernels.dialect.types import Borrowed, Owned, Span
from ringcoll.kernels.layouts.cpython import C_CONTIGUOUS, WRITEABLE, ArrayObject
from ringcoll.kernels.layouts.memory import Layout
from ringcoll.kernels.layouts.python import Buffer, Element
from ringcoll.kernels.layouts.transport import Flag
from ringcoll.kernels.python.capi import (
    PyDict_GetItemWithError,
    PyList_GetItem,
    PyList_Size,
    PyLong_AsLong,
    PyLong_FromLong,
    PySequence_List,
    PyTuple_GetItem,
    PyTuple_New,
    PyTuple_SetItem,
)
from ringcoll.kernels.python.jobs import blocks_of, layouts_of
from ringcoll.kernels.python.objects import (
    PYTHON,
    as_address,
    export_buffer,
    find,
    format_letter,
    has_type_in,
    release_export,
    type_of,
)
from ringcoll.kernels.python.tensors import read_tensor

_WITH_STRIDES_AND_FORMAT = 0x1C  # PyBUF_RECORDS_RO


@with_gil
def _learn_element(dtype: Borrowed) -> Element:
    known = PyDict_GetItemWithError(PYTHON.elements_by_value, dtype)
    return view(Element, as_address(known) if known else as_address(call(PYTHON.learn_element, dtype)))


@inlined
@with_gil
def _read_array(buffer: Buffer, array: ArrayObject) -> bool:
    """Returns whether it is in C's order, with no gaps."""
    listing = find(PYTHON.elements, int(object_address(array.dtype)))
    buffer.element = view(Element, listing.record) if listing else _learn_element(array.dtype)
    buffer.side.address, buffer.is_writable = array.data, array.flags & WRITEABLE != 0
    buffer.shape, buffer.steps = rows(int, array.shape, array.axes), rows(int, array.strides, array.axes)
    return array.flags & C_CONTIGUOUS != 0


@with_gil
def _read_export(buffer: Buffer, value: Borrowed) -> bool:
    """Returns False unless it is a buffer of plain numbers."""
    export = buffer.export
    if not has_type_in(value, PYTHON.buffer_types):
        return False
    try:
        export_buffer(value, export, _WITH_STRIDES_AND_FORMAT)
    except (BufferError, ValueError):  # Python meets that again, and says what to pass instead
        return False
    element = PYTHON.elements_by_format[format_letter(export)]
    if not element or (export.axes and not export.strides):
        release_export(export)
        return False
    buffer.element, buffer.side.address, buffer.is_writable = element, export.address, not export.is_read_only
    buffer.shape, buffer.steps = rows(int, export.shape, export.axes), rows(int, export.strides, export.axes)
    return True


@with_gil
def _read_other(buffer: Buffer, value: Borrowed) -> bool:
    """Returns whether it is known to have no gaps."""
    if has_type_in(value, PYTHON.array_types):
        return _read_array(buffer, view(ArrayObject, object_address(value)))
    if read_tensor(buffer, value) or _read_export(buffer, value):
        return False
    described = buffer.owner = call(PYTHON.describe, buffer.name, value)
    return _read_array(buffer, view(ArrayObject, as_address(PyTuple_GetItem(described, 0))))


@compiled
def _add_axis(buffer: Buffer, index: int, stride: int, item_bytes: int, inner: Layout | None) -> Layout:
    layout, blocks = layouts_of(buffer)[index], blocks_of(buffer)[index : index + 1]
    blocks[0].offset, blocks[0].end, blocks[0].inner = 0, item_bytes, inner
    layout.stride, layout.item_bytes, layout.blocks = stride, item_bytes, blocks
    return layout


@compiled
def _find_layout(buffer: Buffer) -> None:
    """An axis that follows on from the one inside it is joined to that."""
    side, size, count = buffer.side, buffer.element.item_bytes, 0
    layout: Layout | None = None
    span = size  # from the start of the axes so far to where they would go on
    for axis in range(len(buffer.shape) - 1, -1, -1):
        length, step = buffer.shape[axis], buffer.steps[axis]
        if length != 1 and step != span:
            layout, count, span = _add_axis(buffer, count, step, size, layout), count + 1, step
        size, span = size * length, span * length
        buffer.low, buffer.high = buffer.low + min((length - 1) * step, 0), buffer.high + max((length - 1) * step, 0)
    side.swap_bytes = buffer.element.swap_bytes
    side.layout = _add_axis(buffer, 0, size, size, None) if side.swap_bytes and not layout else layout


@inlined
@with_gil
def read_array(buffer: Buffer, name: str, value: Borrowed) -> None:
    """Fill in a buffer and its side, but for the counts."""
    buffer.name, buffer.value, buffer.owner, buffer.is_array = name, value, own(value), True
    if type_of(value) is PYTHON.array_type:
        is_flat = _read_array(buffer, view(ArrayObject, object_address(value)))
    else:
        is_flat = _read_other(buffer, value)
    side, shape = buffer.side, buffer.shape
    buffer.rows, buffer.row_bytes = shape[0] if shape else 1, buffer.element.item_bytes
    for axis in range(1, len(shape)):
        buffer.row_bytes *= shape[axis]
    side.size, buffer.unit_bytes = buffer.rows * buffer.row_bytes, buffer.row_bytes
    if is_flat and not buffer.element.swap_bytes:
        buffer.low, buffer.high = side.address, side.address + side.size
    elif side.size:
        buffer.low, buffer.high = side.address, side.address + buffer.element.item_bytes
        _find_layout(buffer)


@compiled
def count_empty_rows(buffer: Buffer) -> None:
    """Ragged lengths are bytes, which cannot count rows that have none. So each such row travels as one spare byte."""
    if buffer.row_bytes == 0:
        side = buffer.side
        side.layout, side.address = _add_axis(buffer, 0, 0, 1, None), blocks_of(buffer)[1:].address
        side.size, buffer.unit_bytes = buffer.rows, 1


@compiled
def native(element: Element) -> Element:
    """The same type in the machine's byte order."""
    return element.native or element


@with_gil
def shape_with(buffer: Buffer, row_count: int) -> Owned:
    """An array's shape as a tuple, with so many rows in place of its own. Below zero, it keeps those."""
    axes = max(len(buffer.shape), int(row_count >= 0))
    shape = PyTuple_New(axes)
    for axis in range(axes):
        PyTuple_SetItem(shape, axis, PyLong_FromLong(row_count if axis == 0 and row_count >= 0 else buffer.shape[axis]))
    return shape


@with_gil
def read_integers(value: Borrowed, target: Span[int]) -> bool:
    """Copy a sequence of integers. Returns False if it has another length than the target."""
    array = view(ArrayObject, object_address(value))
    if type_of(value) is PYTHON.array_type and array.axes == 1 and array.dtype in (PYTHON.int64, PYTHON.int32):
        if rows(int, array.shape, 1)[0] != len(target):
            return False
        for index in range(len(target)):
            item = array.data + index * rows(int, array.strides, 1)[0]
            target[index] = rows(int, item, 1)[0] if array.dtype is PYTHON.int64 else view(Flag, item).value
        return True
    items = own(value) if type_of(value) is PYTHON.list_type else PySequence_List(value)
    length = PyList_Size(items)
    for index in range(min(length, len(target))):
        target[index] = PyLong_AsLong(PyList_GetItem(items, index))
    return length == len(target)
