"""Reads mpi4py's buffer forms: `buf`, `[buf, type]`, `[buf, count, type]` and their kin."""

import operator
from itertools import accumulate
from numbers import Integral
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.MPI import IN_PLACE, Datatype

from ringcoll.dropin.messages import Message, on_device


def in_place(form: Any) -> bool:
    return form is IN_PLACE or form is None or (isinstance(form, list | tuple) and bool(form) and form[0] is IN_PLACE)


def _fields(form: Any, pairs: Any) -> tuple[Any, Any, Any, Any]:
    """Buffer, count, displacement and datatype. A count of a type in `pairs` holds the displacement too."""
    match form if isinstance(form, list | tuple) else (form, None):
        case (buffer, Datatype() | str() as datatype):
            return buffer, None, None, datatype
        case (buffer, count):
            datatype = None
        case (buffer, count, datatype):
            pass
        case (buffer, count, displacement, datatype):
            return buffer, count, displacement, datatype
        case _:
            raise ValueError(f"message: expecting 2 to 4 items, not {len(form)}")
    count, displacement = count if isinstance(count, pairs) else (count, None)
    return buffer, count, displacement, datatype


def _type_code(buffer: Any) -> str:
    if on_device(buffer):
        return buffer.__cuda_array_interface__["typestr"][1:]
    if hasattr(buffer, "__dlpack__") and not isinstance(buffer, np.ndarray):
        buffer = np.from_dlpack(buffer)
    return memoryview(buffer).format.lstrip("@<")


def _datatype(buffer: Any, given: Any) -> Datatype:
    return given if isinstance(given, Datatype) else Datatype.fromcode(given or _type_code(buffer))


def datatype_of(form: Any) -> Datatype:
    buffer, _, _, datatype = _fields(form, list | tuple)
    return _datatype(buffer, datatype)


def _memory(buffer: Any, writable: bool) -> tuple[MPI.buffer, bool]:
    """The buffer's bytes in memory order, and whether they can be read here as they are."""
    if buffer is None or buffer is MPI.BOTTOM:
        return MPI.buffer.fromaddress(int(MPI.BOTTOM), 0), False
    if isinstance(buffer, np.ndarray) and buffer.flags.f_contiguous:
        buffer = buffer.T  # or mpi4py would ask for it through DLPack, which lacks some types
    return MPI.buffer.frombuffer(buffer, readonly=not writable), not on_device(buffer)


def _items(length: int, datatype: Datatype) -> int:
    if length and (length < 0 or datatype.extent <= 0 or length % datatype.extent):
        raise ValueError(f"message: cannot infer a count from {length} bytes and an extent of {datatype.extent}")
    return length and length // datatype.extent


def per_rank(values: Any, size: int) -> list[int]:
    numbers = [operator.index(value) for value in values]
    if len(numbers) != size:
        raise ValueError(f"message: expecting {size} items, one for each rank, not {len(numbers)}")
    return numbers


def even(form: Any, blocks: int = 1, *, writable: bool = False) -> Message:
    """A message of equal blocks. A count in the form is that of one block."""
    buffer, count, displacement, datatype = _fields(form, list | tuple)
    memory, host = _memory(buffer, writable)
    datatype, start = _datatype(buffer, datatype), operator.index(displacement or 0)
    if count is None:
        total = _items(len(memory) - start * datatype.extent, datatype)
        if total % blocks:
            raise ValueError(f"message: cannot infer a count, as {total} items do not divide among {blocks} ranks")
    else:
        total = operator.index(count) * blocks
    if total < 0 or start < 0 or (total and buffer is None):
        raise ValueError(f"message: the buffer has no {total} items at displacement {start}")
    return Message(memory, datatype, [total], [start], host)


def uneven(form: Any, size: int, *, writable: bool = False) -> Message:
    """A message with a count and a displacement for each rank."""
    buffer, counts, displacements, datatype = _fields(form, tuple)
    memory, host = _memory(buffer, writable)
    datatype = _datatype(buffer, datatype)
    if counts is None:
        total = _items(len(memory), datatype)
        counts = [(total + size - 1 - rank) // size for rank in range(size)]
    counts = per_rank([counts] * size if _is_number(counts) else counts, size)
    if min(counts) < 0:
        raise ValueError(f"message: negative count in {counts}")
    if displacements is None:
        displacements = accumulate(counts[:-1], initial=0)
    elif _is_number(displacements):
        displacements = [rank * displacements for rank in range(size)]
    return Message(memory, datatype, counts, per_rank(displacements, size), host)


def _is_number(value: Any) -> bool:
    return isinstance(value, Integral) or getattr(value, "ndim", None) == 0
