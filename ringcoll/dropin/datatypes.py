"""MPI's datatypes and operations, in ringcoll's terms. A datatype is parsed once, and forgotten when it is freed."""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from ringcoll.api.interpreter import element_for
from ringcoll.dropin.typemaps import type_map
from ringcoll.kernels.cache import address_of
from ringcoll.kernels.layouts.call import ENDLESS, Strides
from ringcoll.kernels.layouts.dropin import Datatype, Dropin
from ringcoll.kernels.layouts.index import Index
from ringcoll.kernels.layouts.packed import pack
from ringcoll.kernels.layouts.record import Meaning
from ringcoll.kernels.operations import ALL_OPERATIONS
from ringcoll.runtime.team.mpi import MPI

# Datatypes by NumPy's kind. Each one's size settles the rest, so aliases such as LONG and INT64_T map alike.
_NUMBERS = {
    "b": "C_BOOL CXX_BOOL",
    "i": "SIGNED_CHAR SHORT INT LONG LONG_LONG INT8_T INT16_T INT32_T INT64_T AINT OFFSET COUNT "
    "INTEGER INTEGER1 INTEGER2 INTEGER4 INTEGER8",
    "u": "BYTE UNSIGNED_CHAR UNSIGNED_SHORT UNSIGNED UNSIGNED_LONG UNSIGNED_LONG_LONG "
    "UINT8_T UINT16_T UINT32_T UINT64_T",
    "f": "FLOAT16_T FLOAT DOUBLE REAL DOUBLE_PRECISION REAL4 REAL8",
    "c": "C_FLOAT_COMPLEX C_DOUBLE_COMPLEX CXX_FLOAT_COMPLEX CXX_DOUBLE_COMPLEX "
    "COMPLEX DOUBLE_COMPLEX COMPLEX8 COMPLEX16",
}
_PAIRS = {"SHORT_INT": "h", "INT_INT": "i", "LONG_INT": "l", "FLOAT_INT": "f", "DOUBLE_INT": "d"}

# The kinds for which MPI defines each operation. A pair's is V.
_KINDS = {
    "sum": "iufc", "prod": "iufc", "min": "iuf", "max": "iuf", "band": "iu", "bor": "iu", "bxor": "iu",
    "land": "biu", "lor": "biu", "lxor": "biu", "minloc": "V", "maxloc": "V",
}  # fmt: skip
_FORMATS = "?bBhHiIlLqQfd"  # of the buffer protocol

HANDLE_MASK = (1 << 8 * MPI._sizeof(MPI.Comm)) - 1 if MPI._sizeof(MPI.Comm) < 8 else -1

by_handle, by_dtype, operations = Index(), Index(), Index()
by_key: dict[Any, int] = {}
by_format = (ctypes.c_int64 * 128)()
_records: dict[int, Datatype] = {}
_retired: list[Any] = []  # the layouts of freed datatypes, while a nonblocking call may still follow them

for _name in _KINDS:
    operations.add(Meaning(getattr(MPI, _name.upper()).handle & HANDLE_MASK, value=ALL_OPERATIONS.index(_name)))


@cache
def _reducible() -> dict[int, np.dtype]:
    """By handle. Only a running MPI says how large its datatypes are."""
    numbers = ((kind, getattr(MPI, name, None)) for kind, names in _NUMBERS.items() for name in names.split())
    dtypes = {each.handle: np.dtype(f"{kind}{each.size}") for kind, each in numbers if each and each.size}
    pairs = {name: np.dtype([("value", code), ("index", "i")], align=True) for name, code in _PAIRS.items()}
    return dtypes | {getattr(MPI, name).handle: dtype for name, dtype in pairs.items()}


def _strides(datatype: MPI.Datatype) -> Strides | None:
    whole = type_map(datatype)
    if not len(whole.runs) or (not whole.axes and whole.runs.tolist() == [[0, datatype.extent]]):
        return None
    runs, axes = whole.runs, [*whole.axes, (ENDLESS, datatype.extent)]
    return pack(
        Strides,
        axes=np.array(axes, np.int64).tobytes(),
        axis_count=len(axes),
        runs=np.column_stack([runs[:, 0], runs[:, 1].cumsum()]).tobytes(),
        run_count=len(runs),
        item_bytes=int(runs[:, 1].sum()),
    )


def _forget(datatype: MPI.Datatype, keyval: int, attribute: tuple[Datatype, object]) -> None:
    record, strides = attribute
    by_handle.remove(_records.pop(record.key))
    _retired[:] = [*_retired, strides] if has_pending_calls() else []


def has_pending_calls() -> bool:
    return bool(Dropin.from_address(address_of("dropin_record")).listed)


@cache
def _keyval() -> int:
    return MPI.Datatype.Create_keyval(delete_fn=_forget)


def _parse(datatype: MPI.Datatype) -> Datatype:
    strides, dtype = _strides(datatype), _reducible().get(datatype.handle)
    record = Datatype(
        datatype.handle & HANDLE_MASK, 0, datatype.size, datatype.extent, 0, 0, 0, 0, datatype.is_predefined
    )
    record.strides = ctypes.addressof(strides) if strides else 0
    if dtype is not None:
        record.element, record.is_inexact = element_for(dtype), dtype.kind in "fc"
        record.operations = sum(
            1 << ALL_OPERATIONS.index(name) for name, kinds in _KINDS.items() if dtype.kind in kinds
        )
    if not record.is_predefined:
        datatype.Set_attr(_keyval(), (record, strides))
    by_handle.add(record, strides)
    return record


def learn(value: Any) -> int:
    """The address of the record of a datatype or a type code."""
    datatype = value if isinstance(value, MPI.Datatype) else MPI.Datatype.fromcode(value)
    if not datatype:
        raise ValueError("the datatype is null")
    key = datatype.handle & HANDLE_MASK
    if key not in _records:
        _records[key] = _parse(datatype)
    if isinstance(value, str):
        by_key[value] = ctypes.addressof(_records[key])
    return ctypes.addressof(_records[key])


@cache
def learn_common() -> None:
    """The datatypes that mpi4py infers for the usual arrays, which then need no buffer protocol."""
    for letter in _FORMATS:
        by_format[ord(letter)] = learn(letter)
    for dtype in map(np.dtype, _FORMATS + "FD"):
        by_dtype.add(Meaning(id(dtype), value=learn(dtype.char), size=dtype.itemsize), dtype)


@cache
def opaque(item_bytes: int) -> Datatype:
    """For elements of which only the size is known. They can be moved, and MPI must reduce them."""
    return Datatype(0, 0, item_bytes, item_bytes, 0, 0, 0, 0, True)
