"""The buffers that compiled code cannot read by itself: DLPack's, a GPU's, and those with an unusual format."""

import operator
from contextlib import suppress
from functools import cache
from threading import Lock
from typing import Any

import numpy as np

from ringcoll.dropin import datatypes
from ringcoll.kernels.dialect.records import address_in_python
from ringcoll.kernels.layouts.dropin import Datatype
from ringcoll.runtime.team.mpi import MPI

_HOST_DEVICES = (1, 3)  # DLPack's ordinary and pinned memory
_loopback_lock = Lock()


@cache
def _loopback() -> MPI.Comm:
    return MPI.COMM_SELF.Split()  # unlike a duplicate, this runs none of the program's attribute callbacks


class _HostCopy:
    """Stands in for GPU memory, which MPI copies by a message to itself. It is copied back when the call lets go."""

    def __init__(self, memory: MPI.buffer, is_written: bool) -> None:
        self._memory, self.data, self._is_written = memory, np.empty(len(memory), np.uint8), False
        self._copy(memory, self.data)
        self._is_written = is_written

    def __del__(self) -> None:
        if self._is_written:
            self._copy(self.data, self._memory)

    @staticmethod
    def _copy(source: Any, target: Any) -> None:
        with _loopback_lock:
            _loopback().Sendrecv([source, MPI.BYTE], 0, recvbuf=[target, MPI.BYTE], source=0)


def _on_device(buffer: Any) -> bool:
    if hasattr(buffer, "__dlpack_device__"):
        return buffer.__dlpack_device__()[0] not in _HOST_DEVICES
    return hasattr(buffer, "__cuda_array_interface__")


def _datatype(buffer: Any, memory: MPI.buffer) -> int:
    """The one that mpi4py infers."""
    with suppress(TypeError):
        return datatypes.learn(memoryview(buffer).format.lstrip("@<"))
    if hasattr(buffer, "__cuda_array_interface__"):
        return datatypes.learn(buffer.__cuda_array_interface__["typestr"][1:])
    with suppress(BufferError, RuntimeError, TypeError):  # a type that NumPy lacks
        return datatypes.learn(np.from_dlpack(buffer).dtype.char)
    return address_in_python(datatypes.opaque(memory.itemsize))


def find_memory(buffer: Any, is_written: bool, is_untyped: bool) -> tuple[int, int, int, object]:
    """Its address and size, its own datatype if the form names none, and what keeps the memory alive."""
    memory = MPI.buffer.frombuffer(buffer, readonly=not is_written)
    datatype = _datatype(buffer, memory) if is_untyped else 0
    if not _on_device(buffer):
        return memory.address, len(memory), datatype, memory
    copy = _HostCopy(memory, is_written)
    return copy.data.ctypes.data, len(memory), datatype, copy


def size_of(form: Any) -> int:
    """The bytes in a form's buffer, for the summary of a call that MPI runs."""
    try:
        return len(MPI.buffer.frombuffer(form[0] if isinstance(form, list | tuple) else form, readonly=True))
    except (TypeError, ValueError, BufferError, IndexError):  # it is no buffer, or one that mpi4py will refuse
        return 0


def count_of(form: Any) -> int:
    """The items in a form with one block."""
    buffer, *details = form if isinstance(form, list | tuple) else [form]
    given = details.pop() if details and (len(details) > 1 or isinstance(details[0], MPI.Datatype | str)) else None
    count, first = details[0] if details and isinstance(details[0], list | tuple) else [*details, None, None][:2]
    if count is not None:
        return operator.index(count)
    _, size, own, _ = find_memory(buffer, False, not given)
    named = MPI.Datatype.fromcode(given) if isinstance(given, str) else given
    return size // (named or Datatype.from_address(own)).extent - (first or 0)
