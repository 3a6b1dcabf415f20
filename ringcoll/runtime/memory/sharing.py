"""Sets up the sharing of ordinary arrays and tensors, which `kernels/python/sharing.py` does."""

import ctypes
import mmap
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ringcoll.kernels.cache import static_record, symbol
from ringcoll.kernels.dialect.records import size_of, span_of
from ringcoll.kernels.layouts.cpython import ArrayObject, Storage, TensorBody, TensorObject
from ringcoll.kernels.layouts.sharing import (
    MOST_SPARES,
    SEGMENT_BUCKETS,
    SIZE_CLASSES,
    TRIALS,
    Allocator,
    Sharing,
    SizeClass,
    Trial,
)
from ringcoll.kernels.python.callables import fill_forever, forever
from ringcoll.runtime.signals import interruptible
from ringcoll.runtime.team.heaps import OwnHeap

_MOST_MOVED_BYTES = 1 << 30  # each fork copies as much
_NAME_BYTES = 128  # of a PyDataMem_Handler, with its version, before its allocator
_SET_HANDLER, _GET_HANDLER, _DEFAULT_HANDLER = 304, 305, 306  # in NumPy's table of C functions
_CAPSULE = b"mem_handler"
_OBJECT, _WORD = ctypes.py_object, ctypes.c_void_p

_pointer_in = ctypes.PYFUNCTYPE(_WORD, _OBJECT, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(_OBJECT, _WORD, ctypes.c_char_p, _WORD)(("PyCapsule_New", ctypes.pythonapi))
_reasons_to_stay: list[str] = []


def _numpy_api(index: int) -> int:
    table = _pointer_in(vars(np._core._multiarray_umath)["_ARRAY_API"], None)  # type: ignore[attr-defined]
    return ctypes.c_int64.from_address(table + 8 * index).value


def keep_pages_in_place(reason: str) -> None:
    """From now on, something else may know the arrays' pages by more than their addresses."""
    _reasons_to_stay.append(reason)


def _may_move_pages() -> bool:
    """A device that has pinned a page, as an RDMA adapter does, would go on using the old one."""
    try:
        status = Path("/proc/self/status").read_bytes()
    except (FileNotFoundError, PermissionError):
        return False
    return not (_reasons_to_stay or re.search(rb"Vm(Pin|Lck):\s*[1-9]", status))


def _use_handler() -> None:
    """Have this thread's new arrays come through ringcoll's allocator, unless the program has chosen one."""
    record = static_record(Sharing)
    if ctypes.PYFUNCTYPE(_OBJECT)(_numpy_api(_GET_HANDLER))() is record.usual_handler:
        ctypes.PYFUNCTYPE(_OBJECT, _OBJECT)(_numpy_api(_SET_HANDLER))(record.handler)


def _handler_beside(usual: Allocator) -> object:
    allocator = Allocator.from_buffer_copy(usual)
    allocator.malloc, allocator.realloc, allocator.free = (
        symbol(f"array_{name}") for name in ("malloc", "realloc", "free")
    )
    content = ctypes.create_string_buffer(b"ringcoll".ljust(_NAME_BYTES - 1, b"\0") + b"\1" + bytes(allocator))
    return _new_capsule(ctypes.addressof(forever(content)), forever(_CAPSULE), None)


def _pointer_at(address: int, kind: Any, field: str) -> int | None:
    return _WORD.from_address(address + kind.c_fields[field][0]).value


@cache
def start_sharing_tensors(torch: Any) -> None:
    """It does nothing where PyTorch's tensors are not as they are known to be."""
    with torch.utils._python_dispatch._disable_current_modes():
        tensor = torch.empty(12345, dtype=torch.uint8, device="cpu")
    body, storage = tensor._cdata, tensor.untyped_storage()._cdata
    if (_pointer_at(id(tensor), TensorObject, "body"), _pointer_at(body, TensorBody, "storage")) != (body, storage):
        return
    fields, data = Storage.from_address(storage), tensor.data_ptr()
    if (fields.data, fields.context, fields.size) == (data, data, tensor.nbytes):
        usual = fields.deleter
        fill_forever(static_record(Sharing), usual_deleter=usual, free_tensor=usual, deleter=symbol("tensor_free"))


@cache
def start_sharing(heap: OwnHeap) -> None:
    """It does nothing where NumPy's arrays are not as they are known to be, or forks cannot be followed."""
    usual = _OBJECT.from_address(_numpy_api(_DEFAULT_HANDLER)).value
    sample, (place, _) = np.empty(1), ArrayObject.c_fields["handler"]
    is_known = np.ndarray.__basicsize__ >= size_of(ArrayObject) and _WORD.from_address(id(sample) + place).value == id(
        usual
    )
    if not (is_known and (register := getattr(ctypes.CDLL(None), "__register_atfork", None))):
        return
    record, allocator = static_record(Sharing), Allocator.from_address(_pointer_in(usual, _CAPSULE) + _NAME_BYTES)
    if record.heap:  # another thread has been here
        return
    segments, spares = ((ctypes.c_int64 * count)() for count in (SEGMENT_BUCKETS, MOST_SPARES))
    fill_forever(
        record,
        descriptor=heap.descriptor, page_bytes=mmap.PAGESIZE, most_moved_bytes=_MOST_MOVED_BYTES,
        first_offset=heap.size // 2, next_offset=heap.size // 2, end_offset=heap.size,
        segments=span_of(forever(segments)), spares=span_of(forever(spares)),
        sizes=span_of(forever((SizeClass * SIZE_CLASSES)())),  # type: ignore[operator]
        trials=span_of(forever((Trial * TRIALS)())),  # type: ignore[operator]
        usual=allocator, usual_handler=usual, handler=_handler_beside(allocator),
        may_move_pages=interruptible(_may_move_pages), use_handler=_use_handler, heap=heap.address,
    )  # fmt: skip
    handlers = (_WORD(symbol(name)) for name in ("before_fork", "after_fork_in_parent", "after_fork_in_child"))
    record.is_on = register(*handlers, None) == 0
