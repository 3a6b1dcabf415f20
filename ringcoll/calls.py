"""Each collective's arguments, checked before any data changes."""

from typing import Any, NamedTuple

import numpy as np

from ringcoll import arrays


class Call(NamedTuple):
    """A checked call. `blocks` counts the elements of the logical buffer, and `result` is what it returns."""

    name: str
    source: np.ndarray
    target: np.ndarray
    result: Any
    blocks: tuple[tuple[int, ...], ...]
    operation: str = "sum"
    root: int = 0


def _refuse_overlap(source: np.ndarray, target: np.ndarray, legal: tuple[np.ndarray, np.ndarray]) -> None:
    """`legal` are the parts of the two that may be the same memory."""
    if arrays.overlaps(source, target) and not arrays.is_same_view(*legal):
        raise ValueError("out partly overlaps x; pass a separate array")


def all_reduce(x: Any, op: Any, out: Any) -> Call:
    source = arrays.view_of(x, "x")
    operation = arrays.operation_name(op, arrays.type_name(source.dtype))
    if out is None:
        arrays.require_writable(source, "x")
        return Call("all_reduce", source, source, x, ((source.size,),), operation)
    target = arrays.checked_output(out, source.shape, source)
    _refuse_overlap(source, target, (source, target))
    return Call("all_reduce", source, target, out, ((source.size,),), operation)


NOTHING = np.empty(0, np.uint8)
BARRIER = Call("barrier", NOTHING, NOTHING, None, ((0,),))
