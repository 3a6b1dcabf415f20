"""Tells the compiled entries about this interpreter, and answers what they ask about a type that is new to them."""

import array
import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np

from ringcoll.api import arrays
from ringcoll.errors import RingcollError
from ringcoll.kernels.cache import address_of
from ringcoll.kernels.layouts.call import Element
from ringcoll.kernels.layouts.index import Index
from ringcoll.kernels.layouts.packed import words_at
from ringcoll.kernels.layouts.python import PARAMETERS, ArrayObject, ExchangeTable, Interpreter, Job, View
from ringcoll.kernels.layouts.record import Meaning
from ringcoll.kernels.operations import ALL_OPERATIONS
from ringcoll.kernels.python.callables import forever, lasting_words, object_at
from ringcoll.runtime.folds import operations_for

PLAN_ONLY = object()
_C_INT = 0xFFFFFFFF
_FORMATS = "?bBhHiIlLqQefd"  # of the buffer protocol, whose letters NumPy shares
_DLPACK_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}

_tensor_keys = set[int]()
_elements, _elements_by_value = Index(), dict[np.dtype, int]()
_array_types, _buffer_types = set[type](), {array.array, bytearray, bytes, memoryview}
_operations, _tensor_elements, _tensor_types = Index(), Index(), set[type]()


def _fields_of(view: np.ndarray) -> tuple[ArrayObject, object]:
    """The record that NumPy's own layout would be, and the memory that it points to."""
    axes = (ctypes.c_int64 * (2 * view.ndim + 1))(*view.shape, *view.strides)
    shape, data = ctypes.addressof(axes), view.__array_interface__["data"][0]
    return ArrayObject(0, 0, data, view.ndim, shape, shape + 8 * view.ndim, 0, id(view.dtype), view.flags.num), axes


def _meaning(fields: ArrayObject) -> tuple[object, ...]:
    axes = fields.axes & _C_INT
    return fields.flags & _C_INT, words_at(fields.shape, axes), words_at(fields.strides, axes)


def knows_array_layout() -> bool:
    """Whether real arrays read as `ArrayObject` says. No pointer is followed until the plain fields have matched."""
    frozen = np.zeros((2, 3), np.int16)
    frozen.flags.writeable = False
    for sample in (np.zeros((3, 5, 7))[1:, ::2].T, frozen):
        if type(sample).__basicsize__ < ctypes.sizeof(ArrayObject):
            return False
        real, (expected, _) = ArrayObject.from_address(id(sample)), _fields_of(sample)
        if (real.data, real.axes & _C_INT, real.dtype) != (expected.data, expected.axes, expected.dtype):
            return False
        if _meaning(real) != _meaning(expected):
            return False
    return True


def slot_offset(kind: type, name: str) -> int:
    """Where instances keep a slot, found by putting a known object there."""
    instance: object = object.__new__(kind)
    marker = object()
    setattr(instance, name, marker)
    return 8 * words_at(id(instance), kind.__basicsize__ // 8).index(id(marker))


def _learn_tensor(kind: Any, dtype: np.dtype) -> None:
    """Let compiled code read such PyTorch tensors itself, through DLPack's table of C functions."""
    name_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = name_of(("PyCapsule_GetPointer", ctypes.pythonapi))(kind.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
    functions, code = ExchangeTable.from_address(table), _DLPACK_CODES.get(dtype.name.rstrip("0123456789"))
    if functions.version & _C_INT != 1 or not functions.view_object or code is None:
        return
    record, key = interpreter(), code | 8 * dtype.itemsize << 8 | 1 << 16
    if not _tensor_types:
        record.view_tensor = functions.view_object
        record.is_negated, record.is_conjugate = forever(kind.is_neg), forever(kind.is_conj)
    _tensor_types.add(kind)
    if key not in _tensor_keys:
        _tensor_keys.add(key)
        _tensor_elements.add(Meaning(key, value=element_for(dtype)))


def _describe(place: int, value: Any) -> tuple[object, ...]:
    """The address of an `ArrayObject` for any array, then that array, then what else must live as long."""
    view = arrays.view_of(value, PARAMETERS[place])
    if type(value).__module__ in ("torch", "torch.nn.parameter"):
        _learn_tensor(type(value), view.dtype)
    if interpreter().array_type:
        if isinstance(value, np.ndarray):
            _array_types.add(type(value))
        elif isinstance(view.base, memoryview):
            _buffer_types.add(type(value))
        return id(view), view
    fields, axes = _fields_of(view)
    return ctypes.addressof(fields), view, fields, axes


def array_of(view: View) -> np.ndarray:
    """The array that a job holds."""
    owner = object_at(view.owner or view.export.exporter)
    return owner[1] if isinstance(owner, tuple) else arrays.view_of(owner, "x")


def _overlaps(job_address: int) -> bool:
    job = Job.from_address(job_address)
    try:
        return np.shares_memory(array_of(job.source), array_of(job.target), max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def element_for(dtype: np.dtype) -> int:
    """The address of a type's `Element`."""
    if dtype not in _elements_by_value:
        arrays.element_type(dtype)
        is_swapped = not dtype.isnative and dtype.fields is None
        unit = 4 if dtype.kind == "U" else dtype.itemsize // (2 if dtype.kind == "c" else 1)
        mask = sum(1 << ALL_OPERATIONS.index(name) for name in operations_for(dtype))
        element = Element(id(dtype), 0, id(dtype), dtype.itemsize, 0, unit * is_swapped, mask)
        element.identity = element_for(dtype.newbyteorder("=")) if is_swapped else ctypes.addressof(element)
        _elements_by_value[dtype] = _elements.add(element, dtype)
    return _elements_by_value[dtype]


def _operation_for(op: Any) -> int:
    name, mpi = op, sys.modules.get("mpi4py.MPI")
    for number, spelling in enumerate(ALL_OPERATIONS if mpi and isinstance(op, mpi.Op) else ()):
        if op == (constant := getattr(mpi, spelling.upper(), None)):
            name = spelling
            if op is constant:
                _operations.add(Meaning(id(op), value=number), op)
    if not isinstance(name, str):
        raise TypeError(f"op must be one of {', '.join(ALL_OPERATIONS)}, or mpi4py's constant for it, not {op!r}")
    if name not in ALL_OPERATIONS:
        raise ValueError(f"unknown op {name!r}; use one of {', '.join(ALL_OPERATIONS)}")
    return ALL_OPERATIONS.index(name)


@cache
def interpreter() -> Interpreter:
    """The compiled code's global record, filled in at the first use."""
    if object.__basicsize__ != 16 or words_at(id(PLAN_ONLY), 2)[1] != id(object):
        raise RingcollError("ringcoll needs a standard 64-bit build of CPython, not a free-threaded or 32-bit one")
    record = Interpreter.from_address(address_of("interpreter_record"))
    for number, name in enumerate(map(sys.intern, ALL_OPERATIONS)):
        _operations.add(Meaning(id(name), value=number), name)
    objects = {
        "none": None, "true": True, "false": False, "list_type": list, "tuple_type": tuple, "text_type": str,
        "int64": np.dtype(np.int64), "int32": np.dtype(np.int32), "generic_type": np.generic, "void_type": np.void,
        "scalar_types": {bool, int, float, complex}, "array_types": _array_types, "buffer_types": _buffer_types,
        "elements_by_value": _elements_by_value, "tensor_types": _tensor_types,
        "operations_by_value": {name: number for number, name in enumerate(ALL_OPERATIONS)},
        "auto": sys.intern("auto"), "plan_only": PLAN_ONLY, "ringcoll_error": RingcollError,
        "make_array": np.array, "make_empty": np.empty, "item_name": "item",
        "describe": _describe, "learn_element": element_for, "learn_operation": _operation_for, "overlaps": _overlaps,
    }  # fmt: skip
    for name, value in objects.items():
        setattr(record, name, forever(value))
    forever((_elements, _operations, _tensor_elements))
    record.array_type = id(np.ndarray) if knows_array_layout() else 0
    record.elements, record.operations = _elements.address, _operations.address
    record.tensor_elements = _tensor_elements.address
    record.byte = element_for(np.dtype(np.uint8))
    by_format = {ord(letter): element_for(np.dtype(letter)) for letter in _FORMATS}
    record.elements_by_format = lasting_words([by_format.get(code, 0) for code in range(128)])
    return record
