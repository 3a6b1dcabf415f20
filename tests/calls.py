"""One call of each collective with its right result, for tests that are about what happens round a call."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

BLANK = -1.0

BUFFER_METHODS = [
    *("Allreduce", "Reduce", "Scan", "Exscan", "Reduce_scatter", "Reduce_scatter_block", "Bcast", "Barrier"),
    *("Gather", "Gatherv", "Scatter", "Scatterv", "Allgather", "Allgatherv", "Alltoall", "Alltoallv", "Alltoallw"),
]
OBJECT_METHODS = ["allreduce", "reduce", "scan", "exscan", "bcast", "gather", "scatter", "allgather", "alltoall"]
COMMUNICATOR_FORMS = [
    *("all_reduce", "reduce", "scan", "reduce_scatter", "broadcast", "all_gather", "gather", "scatter", "all_to_all"),
    *("barrier", "all_gather auto", "gather auto", "all_to_all counts", "reduce_scatter counts", "all_reduce strided"),
]


class Call(NamedTuple):
    """`run` runs no Python of its own. The last rank's `out` always depends on the first rank's data."""

    run: Callable[..., Any]
    out: np.ndarray
    expected: np.ndarray

    def is_right(self):
        return np.array_equal(self.out, self.expected)


def _inputs(comm, count):
    """`[r, j]` is rank r's block j."""
    return np.arange(comm.size**2 * count, dtype=float).reshape(comm.size, comm.size, count)


def buffer_call(comm, method, count, *, nonblocking=False, datatype=None, wrap=lambda array: array):
    """mpi4py's method, on blocks of `count` doubles. Data flows from rank 0, and to the last rank.

    With a `datatype` from `every_other(count)`, the blocks that are sent lie in every other element of their array.
    `wrap` makes a buffer of an array.
    """
    rank, size, last, data = comm.rank, comm.size, comm.size - 1, _inputs(comm, count)
    total, counts, offsets = data.sum(axis=0), [count] * size, [8 * count * peer for peer in range(size)]
    one, each = wrap(data[rank, 0]), wrap(data[rank].ravel())
    ragged, typed = [each, counts], [each, counts, offsets, [MPI.DOUBLE] * size]
    if datatype:
        spread = data[rank].ravel().repeat(2)
        one = each = [spread, 1, datatype]
        ragged, typed = (
            [spread, [1] * size, datatype],
            [spread, [1] * size, [2 * at for at in offsets], [datatype] * size],
        )
    gathered, nothing = data[:, 0], np.empty(0)
    source, expected, *rest = {
        "Allreduce": (one, total[0]),
        "Reduce": (one, total[0] if rank == last else nothing, MPI.SUM, last),
        "Scan": (one, data[: rank + 1, 0].sum(axis=0)),
        "Exscan": (one, data[:rank, 0].sum(axis=0)),
        "Reduce_scatter": (each, total[rank], counts),
        "Reduce_scatter_block": (each, total[rank]),
        "Bcast": (one, data[0, 0] if rank else nothing),
        "Barrier": (None, nothing),
        "Gather": (one, gathered if rank == last else nothing, last),
        "Gatherv": (one, gathered if rank == last else nothing, last),
        "Scatter": (each, data[0, rank]),
        "Scatterv": (ragged, data[0, rank]),
        "Allgather": (one, gathered),
        "Allgatherv": (one, gathered),
        "Alltoall": (each, data[:, rank]),
        "Alltoallv": (ragged, data[:, rank]),
        "Alltoallw": (typed, data[:, rank]),
    }[method]
    out = np.full(expected.size, BLANK)
    target = wrap(out) if out.size else None
    if out.size and method in ("Gatherv", "Allgatherv", "Alltoallv"):
        target = [target, counts]
    elif method == "Alltoallw":
        target = [target, counts, offsets, [MPI.DOUBLE] * size]
    elif method == "Exscan" and rank == 0:  # where MPI leaves the result undefined
        out = expected = nothing
    arguments = {"Barrier": [], "Bcast": [target if rank else source]}.get(method, [source, target, *rest])
    bound = getattr(comm, f"I{method.lower()}" if nonblocking else method)
    return Call(partial(bound, *arguments), out, expected.ravel())


def every_other(count):
    """A new datatype: the first of each pair, in `count` pairs of doubles."""
    vector = MPI.DOUBLE.Create_vector(count, 1, 2)
    datatype = vector.Create_resized(0, 16 * count).Commit()
    vector.Free()
    return datatype


def object_call(comm, method):
    """mpi4py's method for objects, bound to its arguments, and its result. Data flows as in `buffer_call`."""
    rank, ranks, last = comm.rank, list(range(comm.size)), comm.size - 1
    each, lists = [(rank, peer) for peer in ranks], [[peer] for peer in ranks]
    expected, *arguments = {
        "allreduce": (ranks, [rank]),
        "reduce": (ranks if rank == last else None, [rank], MPI.SUM, last),
        "scan": (ranks[: rank + 1], [rank]),
        "exscan": (ranks[:rank] or None, [rank]),
        "bcast": ([0], [rank]),
        "gather": (lists if rank == last else None, [rank], last),
        "scatter": ((0, rank), each),
        "allgather": (lists, [rank]),
        "alltoall": ([(peer, rank) for peer in ranks], each),
    }[method]
    return partial(getattr(comm, method), *arguments), expected


def communicator_call(comm, form, count, *, wrap=lambda array: array, **options):
    """A method of `ringcoll.Communicator`, in one of `COMMUNICATOR_FORMS`. Data flows as in `buffer_call`."""
    rank, last, data = comm.rank, comm.size - 1, _inputs(comm, count)
    total, one, each, nothing = data.sum(axis=0), data[rank, 0], data[rank].ravel(), np.empty(0)
    shorter = [data[peer, 0, peer:] for peer in range(comm.size)]
    source, expected, keywords = {
        "all_reduce": (one, total[0], {}),
        "all_reduce strided": (one[::2], total[0, ::2], {}),
        "reduce": (one, total[0] if rank == last else nothing, {"root": last}),
        "scan": (one, data[: rank + 1, 0].sum(axis=0), {}),
        "reduce_scatter": (each, total[rank], {}),
        "reduce_scatter counts": (each, total[rank], {"counts": [count] * comm.size}),
        "broadcast": (one, data[0, 0] if rank else nothing, {}),
        "all_gather": (one, data[:, 0], {}),
        "all_gather auto": (shorter[rank], np.concatenate(shorter), {"counts": "auto"}),
        "gather": (one, data[:, 0] if rank == last else nothing, {"root": last}),
        "gather auto": (
            shorter[rank],
            np.concatenate(shorter) if rank == last else nothing,
            {"root": last, "counts": "auto"},
        ),
        "scatter": (each, data[0, rank], {}),
        "all_to_all": (each, data[:, rank], {}),
        "all_to_all counts": (each, data[:, rank], {"send_counts": [count] * comm.size}),
        "barrier": (nothing, nothing, {}),
    }[form]
    out = np.full(expected.size, BLANK)
    arguments = {"barrier": [], "broadcast": [wrap(out if rank else source)]}.get(form, [wrap(source)])
    if out.size and form != "broadcast":
        keywords["out"] = wrap(out)
    return Call(partial(getattr(comm, form.split()[0]), *arguments, **keywords, **options), out, expected.ravel())


class Tensor:
    """An array that offers only DLPack, through methods written in Python."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()
