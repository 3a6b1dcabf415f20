"""PyTorch's collectives, each checked and put as one call of a communicator on flat arrays."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.distributed import ReduceOp

from ringcoll.torch.tensors import Unpack, lengths, source_of, target_of

Tensors = Sequence[Tensor]

_OPERATIONS = {
    ReduceOp.SUM: "sum", ReduceOp.AVG: "avg", ReduceOp.PRODUCT: "prod", ReduceOp.MIN: "min", ReduceOp.MAX: "max",
    ReduceOp.BAND: "band", ReduceOp.BOR: "bor", ReduceOp.BXOR: "bxor",
}  # fmt: skip


class Invocation(NamedTuple):
    """A method of `Communicator` and its arguments. `unpack` follows it."""

    collective: str
    arguments: dict[str, Any]
    unpack: Unpack = None


def _operation(options: Any) -> str:
    kind = options.reduceOp.op
    try:
        return _OPERATIONS[kind]
    except KeyError:
        known = ", ".join(known.name for known in _OPERATIONS)
        raise NotImplementedError(f"the ringcoll backend does not support ReduceOp.{kind.name}; use {known}") from None


def _by_rank(tensors: Tensors, size: int) -> list[int]:
    if len(tensors) != size:
        raise ValueError(f"the list must have {size} tensors, one for each rank; it has {len(tensors)}")
    return lengths(tensors)


def _unless_even(counts: list[int]) -> list[int] | None:
    """Calls without counts are the ones that a communicator repeats cheaply."""
    return counts if len(set(counts)) > 1 else None


def _require_parts(whole: int, part: Tensor, parts: int) -> None:
    if whole != parts * part.numel():
        raise ValueError(
            f"{parts} ranks of {part.numel()} elements need a tensor of {parts * part.numel()}, not {whole}"
        )


def _moving(collective: str, outputs: Tensors, inputs: Tensors, **arguments: Any) -> Invocation:
    """One of the lists may be empty."""
    if outputs and inputs and outputs[0].dtype != inputs[0].dtype:
        raise TypeError(f"the output has type {outputs[0].dtype}, but the input has {inputs[0].dtype}")
    target, unpack = target_of(outputs or [inputs[0].new_empty(0)])
    source = source_of(inputs or [outputs[0].new_empty(0)])
    if collective == "all_to_all" and np.may_share_memory(source, target):
        source = source.copy()
    return Invocation(collective, {"x": source, "out": target, **arguments}, unpack)


def all_reduce(tensors: Tensors, options: Any) -> Invocation:
    array, unpack = target_of(tensors, filled=True)
    return Invocation("all_reduce", {"x": array, "op": _operation(options)}, unpack)


def reduce(tensors: Tensors, options: Any) -> Invocation:
    array, unpack = target_of(tensors, filled=True)
    return Invocation("reduce", {"x": array, "op": _operation(options), "root": options.rootRank}, unpack)


def broadcast(rank: int, tensors: Tensors, root: int) -> Invocation:
    array, unpack = target_of(tensors, filled=rank == root)
    return Invocation("broadcast", {"x": array, "root": root}, None if rank == root else unpack)


def all_gather(size: int, outputs: Tensors, tensor: Tensor) -> Invocation:
    counts = _by_rank(outputs, size)
    return _moving("all_gather", outputs, [tensor], counts=_unless_even(counts))


def all_gather_single(size: int, output: Tensor, tensor: Tensor) -> Invocation:
    _require_parts(output.numel(), tensor, size)
    return _moving("all_gather", [output], [tensor])


def reduce_scatter(size: int, output: Tensor, inputs: Tensors, options: Any) -> Invocation:
    counts = _by_rank(inputs, size)
    return _moving("reduce_scatter", [output], inputs, op=_operation(options), counts=_unless_even(counts))


def reduce_scatter_single(size: int, output: Tensor, tensor: Tensor, options: Any) -> Invocation:
    _require_parts(tensor.numel(), output, size)
    return _moving("reduce_scatter", [output], [tensor], op=_operation(options))


def all_to_all(size: int, outputs: Tensors, inputs: Tensors) -> Invocation:
    return _moving(
        "all_to_all", outputs, inputs, send_counts=_by_rank(inputs, size), recv_counts=_by_rank(outputs, size)
    )


def _split(size: int, tensor: Tensor, rows: Sequence[int]) -> list[int]:
    """The elements for each rank. No `rows` means equal parts."""
    rows = rows or [len(tensor) // size] * size
    if len(rows) != size or sum(rows) != len(tensor):
        raise ValueError(f"split sizes {list(rows)} do not divide {len(tensor)} rows among {size} ranks")
    return [count * math.prod(tensor.shape[1:]) for count in rows]


def all_to_all_single(
    size: int, output: Tensor, tensor: Tensor, out_rows: Sequence[int], rows: Sequence[int]
) -> Invocation:
    sent, expected = _split(size, tensor, rows), _split(size, output, out_rows)
    counts = {"send_counts": sent, "recv_counts": expected} if rows or out_rows else {}
    return _moving("all_to_all", [output], [tensor], **counts)


def _root_alone(size: int, root: int, tensor: Tensor) -> list[int]:
    if not 0 <= root < size:
        raise ValueError(f"the root must be a rank from 0 to {size - 1}, not {root}")
    return [tensor.numel() if rank == root else 0 for rank in range(size)]


def gather(rank: int, size: int, outputs: Tensors, tensor: Tensor, root: int) -> Invocation:
    expected = _by_rank(outputs, size) if rank == root else [0] * size
    return _moving("all_to_all", outputs, [tensor], send_counts=_root_alone(size, root, tensor), recv_counts=expected)


def scatter(rank: int, size: int, output: Tensor, inputs: Tensors, root: int) -> Invocation:
    sent = _by_rank(inputs, size) if rank == root else [0] * size
    return _moving("all_to_all", [output], inputs, send_counts=sent, recv_counts=_root_alone(size, root, output))


BARRIER = Invocation("barrier", {})
