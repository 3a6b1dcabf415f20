"""Tensors as flat NumPy arrays: their own memory where that serves, and a packed copy where not."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ringcoll.api.arrays import view_of_tensor
from ringcoll.kernels.operations import TYPES

Unpack = Callable[[], None] | None

_DTYPES = {getattr(torch, name) for name in TYPES}


def _check(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        if not tensor.is_cpu:
            raise TypeError(f"the ringcoll backend takes CPU tensors, not one on {tensor.device}")
        if tensor.layout is not torch.strided:
            raise TypeError(f"the ringcoll backend takes dense tensors, not {tensor.layout}; pass tensor.to_dense()")
        if tensor.dtype not in _DTYPES:
            raise TypeError(f"the ringcoll backend does not support {tensor.dtype}; use one of {', '.join(TYPES)}")
        if tensor.dtype is not tensors[0].dtype:
            raise TypeError(f"the tensors of a list must have one type, not {tensors[0].dtype} and {tensor.dtype}")


def _view(tensor: Tensor) -> np.ndarray:
    return view_of_tensor(tensor).ravel()


def _is_plain(tensors: Sequence[Tensor]) -> bool:
    first = tensors[0]
    return len(tensors) == 1 and first.is_contiguous() and not (first.is_conj() or first.is_neg())


def _pack(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().resolve_conj().resolve_neg().reshape(-1) for tensor in tensors])


def _unpack(packed: Tensor, tensors: Sequence[Tensor]) -> None:
    with torch.inference_mode():  # the mode is the thread's, and only this one may write any tensor
        for tensor, part in zip(tensors, packed.split(lengths(tensors))):
            tensor.copy_(part.view(tensor.shape))


def lengths(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.numel() for tensor in tensors]


def source_of(tensors: Sequence[Tensor]) -> np.ndarray:
    """The tensors' elements, end to end, to read."""
    _check(tensors)
    return _view(tensors[0] if _is_plain(tensors) else _pack(tensors))


def target_of(tensors: Sequence[Tensor], *, filled: bool = False) -> tuple[np.ndarray, Unpack]:
    """An array to write, `filled` with the tensors' elements or not, and what then copies it to them."""
    _check(tensors)
    if _is_plain(tensors):
        return _view(tensors[0]), None
    packed = _pack(tensors) if filled else torch.empty(sum(lengths(tensors)), dtype=tensors[0].dtype, device="cpu")
    return _view(packed), partial(_unpack, packed, list(tensors))
