"""Users' arrays and operations, checked and put in the form that the executor takes."""

import sys
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from ringcoll.kernels.operations import OPERATIONS, TYPES, operations_of
from ringcoll.runtime.team.mpi import MPI

_DLPACK_CPU_DEVICES = (1, 3)  # ordinary and pinned memory
_MPI_OPERATIONS = {getattr(MPI, name.upper()).handle: name for name in OPERATIONS if name != "avg"}


def view_of(array: Any, name: str) -> np.ndarray:
    """A NumPy view of an array's own memory."""
    if isinstance(array, np.ma.MaskedArray if "numpy.ma" in sys.modules else ()):
        raise TypeError(f"{name} is a masked array, and its mask would be ignored; pass {name}.filled(value)")
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    device = array.__dlpack_device__()[0] if hasattr(array, "__dlpack_device__") else None
    if hasattr(array, "__cuda_array_interface__") or device not in (None, *_DLPACK_CPU_DEVICES):
        raise TypeError(f"{name} is in GPU memory; pass a CPU array, such as {name}.cpu() or {name}.get()")
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(array, torch.Tensor):
            return view_of_tensor(array)
        return np.asarray(memoryview(array)) if device is None else _view_of_dlpack(array)
    except (TypeError, BufferError, RuntimeError, ValueError) as error:
        raise TypeError(
            f"{name} is a {type(array).__name__}, which has no memory that can be used in place; pass a NumPy "
            f"array, such as np.array({name}), or a CPU object with the buffer protocol or DLPack ({error})"
        ) from None


def _view_of_dlpack(array: Any) -> np.ndarray:
    """Before version 1, DLPack could not mark an array read-only, and NumPy then assumes that it is."""
    view = np.from_dlpack(array)
    if not view.flags.writeable:
        try:
            array.__dlpack__(max_version=(1, 0))
        except TypeError:
            interface = view.__array_interface__ | {"data": (view.ctypes.data, False)}
            return np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))
    return view


def view_of_tensor(tensor: Any) -> np.ndarray:
    """PyTorch cannot export bfloat16 to NumPy, so it goes as 16-bit integers."""
    torch = sys.modules["torch"]
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy()
    import ml_dtypes

    return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)


@lru_cache(maxsize=64)
def type_name(dtype: np.dtype) -> str:
    if dtype.name not in TYPES:
        raise TypeError(f"arrays of {dtype} are not supported; pass a NumPy array of {', '.join(TYPES)}")
    return dtype.name


def element_type(dtype: Any) -> np.dtype:
    """A supported type, from anything that NumPy takes for one."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  (gives NumPy the name)
    type_name(np.dtype(dtype))
    return np.dtype(dtype)


def operation_name(op: Any, element: str) -> str:
    name = _MPI_OPERATIONS.get(op.handle) if isinstance(op, MPI.Op) else op
    if not isinstance(name, str):
        raise TypeError(f"op must be one of {', '.join(OPERATIONS)}, or mpi4py's constant for it, not {op!r}")
    if name not in OPERATIONS:
        raise ValueError(f"unknown op {name!r}; use one of {', '.join(OPERATIONS)}")
    if name not in operations_of(element):
        raise TypeError(f"op {name!r} does not apply to {element}; use one of {', '.join(operations_of(element))}")
    return name


def require_writable(array: np.ndarray, name: str) -> None:
    if not array.flags.writeable:
        raise ValueError(f"{name} is read-only, and the result would be written to it; pass a writable array")


def checked_output(out: Any, shape: tuple[int, ...], like: np.ndarray) -> np.ndarray:
    view = view_of(out, "out")
    if type_name(view.dtype) != type_name(like.dtype):
        raise TypeError(f"out has type {view.dtype}, but x has {like.dtype}")
    if view.shape != shape:
        raise ValueError(f"out has shape {view.shape}, but the result has {shape}")
    require_writable(view, "out")
    return view


def is_same_view(a: np.ndarray, b: np.ndarray) -> bool:
    same_steps = all(length == 1 or s == t for length, s, t in zip(a.shape, a.strides, b.strides))
    return a.shape == b.shape and a.dtype == b.dtype and same_steps and a.ctypes.data == b.ctypes.data


def overlaps(a: np.ndarray, b: np.ndarray) -> bool:
    try:
        return np.shares_memory(a, b, max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def is_plain(array: np.ndarray) -> bool:
    """Whether the executor can use the array where it lies."""
    return array.flags.c_contiguous and array.dtype.isnative


def plain_like(array: np.ndarray) -> np.ndarray:
    return np.empty(array.shape, array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype)
