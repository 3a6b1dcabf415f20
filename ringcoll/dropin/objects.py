"""mpi4py's collectives on Python objects, each in one pass where mpi4py sends a length and then the bytes.

A function takes the served communicator and then mpi4py's arguments. It may return `USE_MPI`, on all ranks alike.
An empty message says that the object is too large to send this way: no pickle is empty.
"""

import gc
import os
import pickle
from collections.abc import Callable, Sequence
from operator import index
from typing import Any

import mpi4py
import numpy as np

from ringcoll.dropin.comms import Served
from ringcoll.kernels.layouts.collectives import Collective
from ringcoll.kernels.python.callables import compiled_function
from ringcoll.runtime.team.mpi import MPI

USE_MPI = object()
_NUMBERS = {bool, int, float, complex, np.float64, np.float32, np.int64, np.int32}

# One rank folds all objects here, where mpi4py spreads that over a tree. Past these limits the tree wins.
_MOST_FOLDED_RANKS, _MOST_FOLDED_BYTES = 32, 64 << 10
# Between hosts, the most ranks for which one pass wins. On more, MPI's trees send less, or fewer messages.
_FAR_RANKS = {"reduce": 0, "bcast": 2, "allgather": 4, "allreduce": 8, "scan": 8, "alltoall": 16, "gather": 32}
_FOLDS_IN_A_TREE = os.environ.get("MPI4PY_RC_FAST_REDUCE", str(mpi4py.rc.fast_reduce)).lower() in (
    "true",
    "yes",
    "on",
    "y",
    "1",
)

_broadcast, _gather, _scatter, _all_gather, _all_to_all = (
    compiled_function("exchange_bytes", kind=Collective[name])
    for name in ("BROADCAST", "GATHER", "SCATTER", "ALL_GATHER", "ALL_TO_ALL")
)
_pickler = MPI.pickle
_dumps = _pickler.dumps
_loads: Callable[[bytes], Any]
_is_standard: bool


def note_pickler() -> None:
    """`MPI.pickle.__init__` may have chosen other functions. A program's own `loads` expects mpi4py's buffer."""
    global _loads, _is_standard
    _is_standard = {id(pickle.dumps), id(pickle.loads)} <= set(map(id, gc.get_referents(_pickler)))
    _loads = pickle.loads if _is_standard else lambda data: _pickler.loads(MPI.buffer(data))


note_pickler()


class _Numbers:
    """Pickles as the array that it holds, in a third of the time that NumPy's own way takes."""

    __slots__ = ("array",)

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray, (self.array.shape, self.array.dtype.char, pickle.PickleBuffer(self.array))  # type: ignore[arg-type]


def _is_plain_array(array: np.ndarray) -> bool:
    """Whether `_Numbers` gives back all that NumPy's pickle would, and the program has not chosen another pickler."""
    dtype, flags = array.dtype, array.flags
    is_plain = dtype.isbuiltin == 1 and dtype.kind in "biufc" and flags.c_contiguous and flags.writeable
    return is_plain and array.size > 0 and _pickler.PROTOCOL == 5 and _is_standard


def _dump(value: Any) -> bytes:
    return _dumps(_Numbers(value) if type(value) is np.ndarray and _is_plain_array(value) else value)


def _load(data: bytes) -> Any:
    return _loads(data) if data else None


def _load_each(pickles: list[bytes]) -> list[Any]:
    return list(map(_loads if all(pickles) else _load, pickles))


def _is_rank(served: Served, root: Any) -> bool:
    try:
        return 0 <= index(root) < served.size
    except TypeError:
        return False


def _wins(served: Served, method: str) -> bool:
    return served.is_local or served.size <= _FAR_RANKS[method]


def _dump_each(served: Served, values: Any) -> list[bytes]:
    items = [None] * served.size if values is None else list(values)
    if len(items) != served.size:
        raise ValueError(f"expecting {served.size} items, got {len(items)}")
    return [_dump(item) for item in items]


def bcast(served: Served, obj: Any, root: int = 0) -> Any:
    if not (_is_rank(served, root) and _wins(served, "bcast")):
        return USE_MPI
    data = _dump(obj) if served.rank == root else None
    data = _broadcast(served.address, root, data) or data
    return _loads(data) if data else None


def gather(served: Served, sendobj: Any, root: int = 0) -> Any:
    if not (_is_rank(served, root) and _wins(served, "gather")):
        return USE_MPI
    pickles = _gather(served.address, root, _dump(sendobj))
    return pickles and _load_each(pickles)


def scatter(served: Served, sendobj: Sequence[Any] | None, root: int = 0) -> Any:
    if not (_is_rank(served, root) and _wins(served, "gather")):
        return USE_MPI
    return _load(_scatter(served.address, root, _dump_each(served, sendobj) if served.rank == root else None))


def allgather(served: Served, sendobj: Any) -> Any:
    return _load_each(_all_gather(served.address, 0, _dump(sendobj))) if _wins(served, "allgather") else USE_MPI


def alltoall(served: Served, sendobj: Sequence[Any]) -> Any:
    if not _wins(served, "alltoall"):
        return USE_MPI
    return _load_each(_all_to_all(served.address, 0, _dump_each(served, sendobj)))


def _takes_any_size(served: Served) -> bool:
    return served.size <= 2 and served.is_local


def _operand(served: Served, value: Any) -> bytes:
    if _takes_any_size(served):
        return _dump(value)
    if type(value) is np.ndarray and value.nbytes > _MOST_FOLDED_BYTES:
        return b""
    data = _dump(value)
    return data if len(data) <= _MOST_FOLDED_BYTES else b""


def _fold(pickles: list[bytes], op: Callable[[Any, Any], Any]) -> Any:
    """In mpi4py's own order, so floats round alike: neighbours first, then neighbouring pairs, and so on."""
    values = list(map(_loads, pickles))
    while len(values) > 1:
        values = [*map(op, values[::2], values[1::2]), *values[len(values) & ~1 :]]
    return values[0]


def _folds_here(served: Served, method: str) -> bool:
    return _FOLDS_IN_A_TREE and served.size <= _MOST_FOLDED_RANKS and _wins(served, method)


def allreduce(served: Served, sendobj: Any, op: Any = MPI.SUM) -> Any:
    """Two ranks swap their objects. If both are plain numbers, each folds them itself, and needs no second pass."""
    if not _folds_here(served, "allreduce"):
        return USE_MPI
    if served.size == 2 and served.is_local and _is_standard:
        pickles = _all_gather(served.address, 0, _dump(sendobj))
        first, second = _loads(pickles[0]), _loads(pickles[1])
        if type(first) in _NUMBERS and type(second) in _NUMBERS and type(op) is MPI.Op and op.is_predefined:
            return op(first, second)
        data = None if served.rank else _dump(op(first, second))
    else:
        pickles = _gather(served.address, 0, _operand(served, sendobj))
        data = pickles and (_dump(_fold(pickles, op)) if all(pickles) else b"")
    data = _broadcast(served.address, 0, data) or data
    return _loads(data) if data else USE_MPI


def reduce(served: Served, sendobj: Any, op: Any = MPI.SUM, root: int = 0) -> Any:
    if not (_folds_here(served, "reduce") and _is_rank(served, root)):
        return USE_MPI
    pickles = _gather(served.address, root, _operand(served, sendobj))
    verdict = pickles and (b"fits" if all(pickles) else b"")
    if not _takes_any_size(served) and not (_broadcast(served.address, root, verdict) or verdict):
        return USE_MPI
    return pickles and _fold(pickles, op)


def _prefix(served: Served, sendobj: Any, op: Any, is_inclusive: bool) -> Any:
    """mpi4py puts before a rank's own value the aligned groups of 1, 2, 4 and more ranks that precede it."""
    if not _folds_here(served, "scan"):
        return USE_MPI
    pickles, end = _all_gather(served.address, 0, _operand(served, sendobj)), served.rank
    if not all(pickles):
        return USE_MPI
    results = [_loads(pickles[end])] if is_inclusive else []
    while end:
        earlier, end = _fold(pickles[end & end - 1 : end], op), end & end - 1
        results = [op(earlier, *results) if results else earlier]
    return results[0] if results else None


def scan(served: Served, sendobj: Any, op: Any = MPI.SUM) -> Any:
    return _prefix(served, sendobj, op, True)


def exscan(served: Served, sendobj: Any, op: Any = MPI.SUM) -> Any:
    return _prefix(served, sendobj, op, False)
