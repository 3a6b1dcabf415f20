"""The words for a call that compiled code has refused."""

import operator
from typing import Any

import numpy as np

from ringcoll.api.interpreter import array_of
from ringcoll.errors import MismatchError, RingcollError, ScheduleError
from ringcoll.kernels.layouts import python
from ringcoll.kernels.layouts.call import ALL_TO_ALL, ANY_LENGTH, CALLS
from ringcoll.kernels.layouts.packed import words_at
from ringcoll.kernels.layouts.python import PARAMETERS, Job
from ringcoll.kernels.operations import ALL_OPERATIONS, TYPES
from ringcoll.kernels.python.callables import object_at
from ringcoll.runtime.folds import operations_for
from ringcoll.runtime.plans import prepared_at

_SHOWN = 8  # pairs of ranks that disagree


def refusal(job: Job, rank: int, size: int, unit: str = "rows", method: str | None = None) -> Exception:
    """`unit` is what the caller's counts count, and `method` is its name for the collective."""
    method = method or CALLS[job.call.kind]
    match job.fault:
        case python.OTHER_THREAD:
            return RingcollError("another thread is in a call on this communicator; give each thread its own")
        case python.TOO_THIN:
            name = plan.table.heading.name if (plan := prepared_at(job.wanted)) and plan.table else "the schedule"
            return ScheduleError(f"{name}: even its thinnest slice overfills the staging memory; send fewer chunks")
        case python.COUNTS_DISAGREE:
            return _disagreement(method, _census_problems(job, size, unit))
        case python.MISFIT:
            return _disagreement(method, [_misfit(job, rank, size, unit)])
    return _bad_argument(job, rank, size)


def _disagreement(method: str, problems: list[str]) -> MismatchError:
    return MismatchError("\n  ".join([f"{method}: ranks disagree on counts", *problems[:_SHOWN]]))


def _count(job: Job, size_bytes: int) -> str:
    whole, rest = divmod(int(size_bytes), job.unit_bytes or 1)
    return f"{size_bytes / job.unit_bytes:.2f}" if rest else str(whole)


def _misfit(job: Job, rank: int, size: int, unit: str) -> str:
    sent = f"{_count(job, job.wanted)} {unit}"
    if job.culprit < 0:
        return f"rank {rank} is sent {sent}, but its out has {_count(job, job.call.output.size)}"
    expected = words_at(job.call.output.counts, size)[job.culprit]
    return f"rank {job.culprit} sends {sent} to rank {rank}, which expects {_count(job, expected)}"


def _census_problems(job: Job, size: int, unit: str) -> list[str]:
    matrix = np.array(words_at(job.matrix, size * (2 * size + 1))).reshape(size, -1)
    sent, expected, room = matrix[:, :size], matrix[:, size:-1].T, matrix[:, -1]
    pairs = [
        f"rank {s} sends {_count(job, sent[s, r])} {unit} to rank {r}, which expects {_count(job, expected[s, r])}"
        for s, r in np.argwhere((expected != ANY_LENGTH) & (expected != sent))
    ]
    return pairs + [
        f"rank {r} is sent {_count(job, sent[:, r].sum())} {unit}, but its out has {_count(job, room[r])}"
        for r in np.flatnonzero((room != ANY_LENGTH) & (room != sent.sum(axis=0)))
    ]


def _bad_argument(job: Job, rank: int, size: int) -> Exception:
    address = words_at(job.values, len(PARAMETERS))[job.culprit]
    value, name = object_at(address) if address else None, PARAMETERS[job.culprit]
    name = "send_counts" if name == "counts" and job.call.kind == ALL_TO_ALL else name
    match job.fault:
        case python.BAD_ROOT:
            return _bad_root(value, size)
        case python.BAD_COUNTS:
            return _bad_counts(value, name, size)
        case python.BAD_OPERATION:
            return _bad_operation(array_of(job.source).dtype, ALL_OPERATIONS[job.call.operation])
        case python.READ_ONLY:
            return ValueError(f"{name} is read-only, and the result would be written to it; pass a writable array")
        case python.OTHER_TYPE:
            return TypeError(f"out has type {array_of(job.target).dtype}, but x has {array_of(job.source).dtype}")
        case python.OTHER_SHAPE:
            given, shape = array_of(job.target).shape, array_of(job.source).shape
            if job.wanted != python.SAME_SHAPE:
                shape = (job.target.rows if job.wanted == python.ANY_ROWS else job.wanted, *shape[1:])
            return ValueError(f"out has shape {given}, but the result has {shape}")
        case python.OVERLAP if job.wanted < 0:
            return ValueError("out overlaps x, and with counts the blocks move; pass a separate array")
        case python.OVERLAP:
            return ValueError("out partly overlaps x; pass a separate array")
        case python.NO_AXIS:
            return ValueError("x has no axis to divide among the ranks; pass an array of at least one dimension")
        case python.OTHER_TOTAL:
            return ValueError(f"{name} adds up to {job.wanted} rows, but x has {job.source.rows}")
        case python.OTHER_ROWS:
            return ValueError(f"counts[{rank}] is {job.wanted}, but x has {job.source.rows} rows on this rank")
    return ValueError(f"x has {job.source.rows} rows, which do not divide among {size} ranks; pass send_counts")


def _bad_root(root: Any, size: int) -> Exception:
    try:
        return ValueError(f"root must be a rank from 0 to {size - 1}, not {operator.index(root)}")
    except TypeError:
        return TypeError(f"root must be a rank, not {root!r}")


def _bad_counts(counts: Any, name: str, size: int) -> Exception:
    try:
        rows = [operator.index(count) for count in counts]
    except TypeError:
        return TypeError(f"{name} must be a sequence of integers, one for each rank, not {counts!r}")
    if len(rows) == size and min(rows) >= 0:
        return ValueError(f"{name} is {rows}, which is more than any memory holds")
    return ValueError(f"{name} must have {size} entries, one for each rank, and none below zero; it is {rows}")


def _bad_operation(dtype: np.dtype, operation: str) -> TypeError:
    if possible := operations_for(dtype):
        return TypeError(f"op {operation!r} does not apply to {dtype}; use one of {', '.join(possible)}")
    return TypeError(
        f"arrays of {dtype} are not supported in a reduction; pass a NumPy array of {', '.join(TYPES)}, "
        "or for minloc and maxloc, records of a number and an integer index"
    )
