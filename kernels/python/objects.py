"""What compiled code knows of Python objects: parts of the C ABIs of CPython and of NumPy 2."""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, external, rows
from ringcoll.kernels.layouts.record import Record


class _Array(Record):
    """The start of PyArrayObject."""

    references: int
    type: int
    data: int
    dimensions: int  # a C int, and padding
    shape: int
    strides: int
    base: int
    dtype: int
    flags: int  # a C int, and padding


class _Dtype(Record):
    """The start of PyArray_Descr."""

    references: int
    type: int
    scalar_type: int
    codes: int
    flags: int
    item_bytes: int


class _Object(Record):
    references: int
    type: int
    length: int  # of a list or a tuple
    items: int  # of a list


array_at, dtype_at, object_at = rows(_Array), rows(_Dtype), rows(_Object)
C_CONTIGUOUS, WRITEABLE = 0x1, 0x400

as_address = external("PyLong_AsVoidPtr", 1)
as_word = external("PyLong_AsLongAndOverflow", 2)
from_word = external("PyLong_FromLong", 1)
hash_of = external("PyObject_Hash", 1)
keep = external("Py_IncRef", 1)
drop = external("Py_DecRef", 1)
bind = external("PyMethod_New", 2)
call_alone = external("PyObject_CallNoArgs", 1)
call_with = external("PyObject_Vectorcall", 4)
release_interpreter = external("PyEval_SaveThread", 0)
acquire_interpreter = external("PyEval_RestoreThread", 1)


@compiled
def data_of(array: int) -> int:
    return array_at(array, 0).data


@compiled
def items_of(state: Any, sequence: int) -> int:
    """The address of the items of a list or a tuple, and zero for any other object."""
    header = object_at(sequence, 0)
    if header.type == state.tuple_type:
        return sequence + state.tuple_header_bytes
    return header.items if header.type == state.list_type else 0
