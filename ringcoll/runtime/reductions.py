"""How the core reduces each type: which operations it has, their kernels and their identities."""

import math

import numpy as np

from ringcoll.kernels.cache import symbol
from ringcoll.kernels.dialect.records import pack
from ringcoll.kernels.layouts.memory import SCALE_BYTES, Codec, Field, Located, Number, Reduction
from ringcoll.kernels.operations import (
    FLOATS,
    INTEGERS,
    LOCATING,
    OPERATIONS,
    TYPES,
    conversion_for,
    kernel_for,
    operations_of,
)


def _pair(dtype: np.dtype) -> list[tuple[np.dtype, int]]:
    """The types and offsets of a record's value and index, or nothing if it is another kind of type."""
    fields = [dtype.fields[name][:2] for name in dtype.names or ()] if dtype.fields else []
    is_pair = len(fields) == 2 and fields[0][0].name in (*INTEGERS, *FLOATS) and fields[1][0].name in INTEGERS
    return fields if is_pair else []


def operations_for(dtype: np.dtype) -> tuple[str, ...]:
    return operations_of(dtype.name) if dtype.name in TYPES else LOCATING if _pair(dtype) else ()


def _field(dtype: np.dtype, offset: int) -> Field:
    is_float = dtype.name in FLOATS
    infinity = np.array(np.inf, dtype.newbyteorder("=") if not dtype.isnative else dtype).tobytes() if is_float else b""
    kind = Number.FLOAT if is_float else Number.UNSIGNED if dtype.kind == "u" else Number.SIGNED
    return Field(offset, dtype.itemsize, kind, int.from_bytes(infinity, "little"), not dtype.isnative)


def _as_element(dtype: np.dtype, number: float) -> float:
    if math.isinf(number) and dtype.kind in "biu":
        return number > 0 if dtype.kind == "b" else np.iinfo(dtype).max if number > 0 else np.iinfo(dtype).min
    return number


def _identity(dtype: np.dtype, operation: str) -> bytes:
    if operation not in LOCATING:
        return np.array(_as_element(dtype, OPERATIONS[operation].identity)).astype(dtype).tobytes()
    element, ((value, _), (index, _)) = np.zeros((), dtype), _pair(dtype)
    element[()] = _as_element(value, math.inf if operation == "minloc" else -math.inf), _as_element(index, math.inf)
    return element.tobytes()


def codec_for(dtype: np.dtype, compress: str, divisor: int) -> Codec:
    wide = "float64" if dtype.name == "float64" else "float32"
    kernels = (conversion_for(verb, form, wide) for form in (dtype.name, wide, compress) for verb in ("read", "write"))
    read, write, read_wide, write_wide, expand, shrink = map(symbol, kernels)
    sizes = (1, SCALE_BYTES) if compress == "int8" else (2, 0)
    return Codec(read, write, read_wide, write_wide, expand, shrink, dtype.itemsize, *sizes, divisor)


def reduction_for(dtype: np.dtype, operation: str, ranks: int) -> Reduction:
    """For a result that so many ranks contribute to."""
    identity = {} if ranks else {"identity": _identity(dtype, operation)}
    if operation not in LOCATING:
        return pack(Reduction, kernel=symbol(kernel_for(dtype.name, operation)), divisor=ranks, **identity)
    value, index = (_field(*field) for field in _pair(dtype))
    located = Located(value, index, dtype.itemsize, operation == "maxloc")
    return pack(Reduction, located=located, divisor=ranks, **identity)
