"""How the executor folds each type: which operations it has, their kernels and their identities."""

import numpy as np

from ringcoll.kernels.cache import address_of
from ringcoll.kernels.layouts.plan import Field, Located
from ringcoll.kernels.operations import FLOATS, INTEGERS, LOCATING, TYPES, kernel_for, operations_of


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
    kind = ord("f" if is_float else dtype.kind)
    return Field(offset, dtype.itemsize, kind, int.from_bytes(infinity, "little"), not dtype.isnative)


def fold_fields(dtype: np.dtype, operation: str) -> dict[str, int | bytes]:
    """The fields of a plan that say how to fold."""
    if operation not in LOCATING:
        return {"fold": address_of(kernel_for(dtype.name, operation))}
    value, index = (_field(*field) for field in _pair(dtype))
    return {"located": bytes(Located(value, index, operation == "maxloc"))}


def _extreme(dtype: np.dtype, largest: bool) -> float:
    if dtype.kind == "b":
        return largest
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if largest else np.iinfo(dtype).min
    return np.inf if largest else -np.inf


def identity_of(dtype: np.dtype, operation: str) -> bytes:
    """The element that changes nothing when it is folded with another. For `avg` it is that of `sum`."""
    element = np.zeros((), dtype)
    if operation in LOCATING:
        (value, _), (index, _) = _pair(dtype)
        element[()] = _extreme(value, operation == "minloc"), _extreme(index, True)
    elif operation in ("min", "max"):
        element[()] = _extreme(dtype, operation == "min")
    elif operation in ("prod", "land"):
        element[()] = 1
    elif operation == "band":
        element[()] = ~element
    return element.tobytes()
