"""Reads a PyTorch tensor with no Python, through the C function that DLPack has for that."""

import ctypes
from typing import Any

from ringcoll.kernels.codegen.machine import C_INT, address_of, call, compiled, rows, stack_words, words
from ringcoll.kernels.executor.records import element_at
from ringcoll.kernels.layouts.python import MOST_AXES, WRITEABLE, Tensor
from ringcoll.kernels.python.objects import (
    call_objects,
    clear_error,
    drop,
    find,
    in_set,
    interpreter,
    kept,
    meaning_at,
    type_of,
)

_tensor_at, _TENSOR_WORDS = rows(Tensor), ctypes.sizeof(Tensor) // 8
_CPU, _COMPLEX = 1, 5


@compiled
def _denies(method: int, tensor: int) -> bool:
    answer = call_objects(method, tensor, 0)
    drop(answer)
    return answer == interpreter().false


@compiled
def read_tensor(view: Any, value: int) -> bool:
    """Returns False, with no exception, unless it is a dense CPU tensor of a known type that holds its values."""
    python, tensor = interpreter(), _tensor_at(stack_words(_TENSOR_WORDS), 0)
    if not in_set(python.tensor_types, type_of(value)):
        return False
    is_plain = call(python.view_tensor, (value, address_of(tensor))) == 0 and _denies(python.is_negated, value)
    axes, kind = tensor.axes_and_type & C_INT, tensor.axes_and_type >> 32
    if not is_plain or (kind & 0xFF == _COMPLEX and not _denies(python.is_conjugate, value)):
        clear_error()
        return False
    known = find(python.tensor_elements, kind)
    if not (known and tensor.data) or tensor.device & C_INT != _CPU or axes > MOST_AXES:
        return False
    view.owner, view.element, view.flags = kept(value), meaning_at(known, 0).value, WRITEABLE
    view.address, view.axes = tensor.data + tensor.offset, axes
    view.shape, view.steps = view.copied_axes, view.copied_axes + 8 * MOST_AXES
    for axis in range(axes):
        words(view.shape)[axis] = words(tensor.shape)[axis]
        words(view.steps)[axis] = words(tensor.strides)[axis] * element_at(view.element, 0).item_bytes
    return True
