"""Each collective's arguments, checked before any data changes."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ringcoll.api import arrays
from ringcoll.errors import MismatchError

Counts = Sequence[int] | np.ndarray | None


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


def _checked_root(root: Any, size: int) -> int:
    try:
        number = operator.index(root)
    except TypeError:
        raise TypeError(f"root must be a rank, not {root!r}") from None
    if not 0 <= number < size:
        raise ValueError(f"root must be a rank from 0 to {size - 1}, not {number}")
    return number


def broadcast(rank: int, size: int, x: Any, root: Any) -> Call:
    source, root = arrays.view_of(x, "x"), _checked_root(root, size)
    arrays.type_name(source.dtype)
    if rank != root:
        arrays.require_writable(source, "x")
    return Call("broadcast", source, source, x, ((source.size,),), root=root)


def reduce(rank: int, size: int, x: Any, op: Any, root: Any, out: Any) -> Call:
    root = _checked_root(root, size)
    if rank == root:
        return all_reduce(x, op, out)._replace(name="reduce", root=root)
    source = arrays.view_of(x, "x")
    operation = arrays.operation_name(op, arrays.type_name(source.dtype))
    return Call("reduce", source, NOTHING, None, ((source.size,),), operation, root)


def _checked_counts(counts: Any, name: str, size: int) -> list[int]:
    try:
        rows = [operator.index(count) for count in counts]
    except TypeError:
        raise TypeError(f"{name} must be a sequence of integers, one for each rank, not {counts!r}") from None
    if len(rows) != size or min(rows) < 0:
        raise ValueError(f"{name} must have {size} entries, one for each rank, and none below zero; it is {rows}")
    return rows


def _divide_rows(source: np.ndarray, counts: Counts, name: str, size: int) -> list[int]:
    if source.ndim == 0:
        raise ValueError("x has no axis to divide among the ranks; pass an array of at least one dimension")
    if counts is None:
        return [(len(source) + size - 1 - rank) // size for rank in range(size)]
    rows = _checked_counts(counts, name, size)
    if sum(rows) != len(source):
        raise ValueError(f"{name} adds up to {sum(rows)} rows, but x has {len(source)}")
    return rows


def _output(out: Any, rows: int, source: np.ndarray) -> tuple[np.ndarray, Any]:
    """The target of a result with this many rows, and what the call returns."""
    shape = (rows, *source.shape[1:])
    if out is None:
        out = np.empty(shape, source.dtype)
    return arrays.checked_output(out, shape, source), out


def _elements(rows: Sequence[int], source: np.ndarray) -> tuple[int, ...]:
    width = math.prod(source.shape[1:])
    return tuple(count * width for count in rows)


def _own_rows(array: np.ndarray, rows: list[int], rank: int) -> np.ndarray:
    return array[sum(rows[:rank]) :][: rows[rank]]


def reduce_scatter(rank: int, size: int, x: Any, op: Any, out: Any, counts: Counts) -> Call:
    source = arrays.view_of(x, "x")
    operation = arrays.operation_name(op, arrays.type_name(source.dtype))
    rows = _divide_rows(source, counts, "counts", size)
    target, result = _output(out, rows[rank], source)
    _refuse_overlap(source, target, (_own_rows(source, rows, rank), target))
    return Call("reduce_scatter", source, target, result, (_elements(rows, source),), operation)


def all_gather(rank: int, size: int, x: Any, out: Any, counts: Counts) -> Call:
    source = np.atleast_1d(arrays.view_of(x, "x"))
    arrays.type_name(source.dtype)
    rows = [len(source)] * size if counts is None else _checked_counts(counts, "counts", size)
    if rows[rank] != len(source):
        raise ValueError(f"counts[{rank}] is {rows[rank]}, but x has {len(source)} rows on this rank")
    target, result = _output(out, sum(rows), source)
    _refuse_overlap(source, target, (source, _own_rows(target, rows, rank)))
    return Call("all_gather", source, target, result, (_elements(rows, source),))


def all_to_all(size: int, x: Any, out: Any) -> Call:
    source = arrays.view_of(x, "x")
    arrays.type_name(source.dtype)
    rows = _divide_rows(source, None, "", size)
    if len(source) % size:
        raise ValueError(f"x has {len(source)} rows, which do not divide among {size} ranks; pass send_counts")
    target, result = _output(out, len(source), source)
    _refuse_overlap(source, target, (source, target))
    return Call("all_to_all", source, target, result, (_elements(rows, source),) * size)


def counts_to_share(size: int, x: Any, out: Any, send_counts: Counts, recv_counts: Counts) -> Call:
    """The first half of an uneven all-to-all: every rank learns what each sends, and what each expects."""
    source = arrays.view_of(x, "x")
    arrays.type_name(source.dtype)
    sent = _divide_rows(source, send_counts, "send_counts", size)
    expected = [-1] * size if recv_counts is None else _checked_counts(recv_counts, "recv_counts", size)
    if out is not None:
        rows = len(np.atleast_1d(arrays.view_of(out, "out"))) if recv_counts is None else sum(expected)
        if arrays.overlaps(source, _output(out, rows, source)[0]):
            raise ValueError("out overlaps x, and with counts the blocks move; pass a separate array")
    else:
        rows = -1
    own = np.array([*sent, *expected, rows, math.prod(source.shape[1:])], np.int64)
    everyones = np.empty((size, len(own)), np.int64)
    return Call("all_to_all with counts", own, everyones, everyones, ((len(own),) * size,))


@lru_cache(maxsize=16)
def _agreed_blocks(size: int, packed: bytes) -> tuple[tuple[tuple[int, ...], ...], list[int]]:
    """The elements that each rank sends to each, and the rows that each receives."""
    shared = np.frombuffer(packed, np.int64).reshape(size, -1)
    sent, expected, rows, widths = shared[:, :size], shared[:, size:-2].T, shared[:, -2], shared[:, -1]
    problems = [
        *(
            f"rows have {widths[0]} elements on rank 0, but {widths[r]} on rank {r}"
            for r in np.flatnonzero(widths != widths[0])
        ),
        *(
            f"rank {s} sends {sent[s, r]} rows to rank {r}, which expects {expected[s, r]}"
            for s, r in np.argwhere((expected >= 0) & (expected != sent))
        ),
        *(
            f"rank {r} is sent {sent[:, r].sum()} rows, but its out has {rows[r]}"
            for r in np.flatnonzero((rows >= 0) & (rows != sent.sum(axis=0)))
        ),
    ]
    if problems:
        raise MismatchError("\n  ".join(["all_to_all: ranks disagree on counts", *problems[:8]]))
    return tuple(map(tuple, (sent * widths[0]).tolist())), sent.sum(axis=0).tolist()


def uneven_all_to_all(rank: int, x: Any, out: Any, shared: np.ndarray) -> Call:
    """The second half. All ranks see the same counts, so all raise alike."""
    blocks, rows = _agreed_blocks(len(shared), shared.tobytes())
    source = arrays.view_of(x, "x")
    return Call("all_to_all", source, *_output(out, rows[rank], source), blocks)


NOTHING = np.empty(0, np.uint8)
BARRIER = Call("barrier", NOTHING, NOTHING, None, ((0,),))
