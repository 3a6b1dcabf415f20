"""The accelerated communicator: mpi4py's methods, routed and counted."""

from __future__ import annotations

import math
import pkgutil
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, Self

from mpi4py import MPI

from ringcoll.dropin import elements, moves, reductions
from ringcoll.dropin.tally import Tally
from ringcoll.runtime.repeatable import repeatable

if TYPE_CHECKING:
    from ringcoll.communicator import Communicator

_UNSUPPORTED = "an operation or datatype that only MPI has"


class Accelerated(MPI.Intracomm):
    """The same MPI communicator, with its buffer collectives on ringcoll. `accelerate` makes one."""

    __slots__ = ("__dict__", "_ringcoll_state")  # see `Memos.serve`
    _ring: Communicator | None
    _tally: Tally
    _topology: str | None

    def __new__(cls, comm: MPI.Comm | None = None) -> Self:
        """Not `__init__`, which mpi4py skips when it duplicates a communicator."""
        self = super().__new__(cls, comm)
        self._ring, self._tally, self._topology = None, Tally(), None
        return self

    def _open(self) -> Communicator:
        """Collective. It waits for the first accelerated call, so a duplicate that makes none costs nothing."""
        # `ringcoll.run` loads this module while MPI is being imported, perhaps by one of these.
        from ringcoll.api.settings import timeout_from_environment
        from ringcoll.communicator import Communicator

        self._ring = Communicator(self, topology=self._topology, timeout=timeout_from_environment(math.inf))
        self._ring._repeat_calls_of(self, Accelerated, self._tally.counters)
        elements.learn()
        return self._ring

    def stats(self) -> dict[str, dict[str, int]]:
        """This rank's calls by method name, `"accelerated"` and `"fell_through"`, derived communicators included."""
        return {"accelerated": self._tally.accelerated, "fell_through": dict(self._tally.fell_through)}

    def summary(self) -> str:
        """The same as a table, with the reasons."""
        return self._tally.summary()

    @repeatable("sendbuf", "recvbuf")
    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        if reductions.all_reduce(self._ring or self._open(), sendbuf, recvbuf, op):
            self._tally.hit("Allreduce")
        else:
            self._tally.miss("Allreduce", _UNSUPPORTED)
            super().Allreduce(sendbuf, recvbuf, op)

    @repeatable("sendbuf", "recvbuf")
    def Reduce(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM, root: int = 0) -> None:
        if reductions.reduce(self._ring or self._open(), sendbuf, recvbuf, op, root):
            self._tally.hit("Reduce")
        else:
            self._tally.miss("Reduce", _UNSUPPORTED)
            super().Reduce(sendbuf, recvbuf, op, root)

    @repeatable("sendbuf", "recvbuf")
    def Reduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        if reductions.reduce_scatter(self._ring or self._open(), sendbuf, recvbuf, op):
            self._tally.hit("Reduce_scatter_block")
        else:
            self._tally.miss("Reduce_scatter_block", _UNSUPPORTED)
            super().Reduce_scatter_block(sendbuf, recvbuf, op)

    @repeatable("sendbuf", "recvbuf")
    def Reduce_scatter(self, sendbuf: Any, recvbuf: Any, recvcounts: Any = None, op: MPI.Op = MPI.SUM) -> None:
        if reductions.uneven_reduce_scatter(self._ring or self._open(), sendbuf, recvbuf, recvcounts, op):
            self._tally.hit("Reduce_scatter")
        else:
            self._tally.miss("Reduce_scatter", _UNSUPPORTED)
            super().Reduce_scatter(sendbuf, recvbuf, recvcounts, op)

    @repeatable("buf")
    def Bcast(self, buf: Any, root: int = 0) -> None:
        moves.broadcast(self._ring or self._open(), buf, root)
        self._tally.hit("Bcast")

    @repeatable("sendbuf", "recvbuf")
    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        moves.all_gather(self._ring or self._open(), sendbuf, recvbuf)
        self._tally.hit("Allgather")

    @repeatable("sendbuf", "recvbuf")
    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        moves.uneven_all_gather(self._ring or self._open(), sendbuf, recvbuf)
        self._tally.hit("Allgatherv")

    @repeatable("sendbuf", "recvbuf")
    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        moves.all_to_all(self._ring or self._open(), sendbuf, recvbuf)
        self._tally.hit("Alltoall")

    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        moves.uneven_all_to_all(self._ring or self._open(), sendbuf, recvbuf)
        self._tally.hit("Alltoallv")

    @repeatable()
    def Barrier(self) -> None:
        (self._ring or self._open()).barrier()
        self._tally.hit("Barrier")

    barrier = Barrier  # in MPI the two match each other

    def Free(self) -> None:
        super().Free()
        self._close()

    def Disconnect(self) -> None:
        super().Disconnect()
        self._close()

    def __reduce__(self) -> Any:
        if self is MPI.COMM_WORLD:
            return pkgutil.resolve_name, ("mpi4py.MPI:COMM_WORLD",)
        return super().__reduce__()

    def _close(self) -> None:
        if self._ring:
            self._ring.close()

    def _adopt(self, child: MPI.Comm) -> MPI.Comm:
        """A duplicate has this topology. Other ranks, or another order, would not fit it."""
        if isinstance(child, Accelerated):
            child._topology = self._topology
        elif child:
            child = Accelerated(child)
            child._topology = "host"
        else:
            return child
        child._tally = self._tally
        return child


def _deriving(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def derive(self: Accelerated, *args: Any, **kwargs: Any) -> Any:
        made = method(self, *args, **kwargs)
        return (self._adopt(made[0]), made[1]) if isinstance(made, tuple) else self._adopt(made)

    return derive


def _counting(method: Callable[..., Any], reason: str) -> Callable[..., Any]:
    @wraps(method)
    def count(self: Accelerated, *args: Any, **kwargs: Any) -> Any:
        self._tally.miss(method.__name__, reason)
        return method(self, *args, **kwargs)

    return count


_DERIVING = "Clone Dup Dup_with_info Idup Idup_with_info Split Split_type Create Create_group"
_ACCELERATED = (
    "Allreduce Reduce Reduce_scatter_block Reduce_scatter Bcast Allgather Allgatherv Alltoall Alltoallv Barrier"
)
_OTHERS = "Gather Gatherv Scatter Scatterv Alltoallw Scan Exscan"
_OBJECTS = "bcast gather scatter allgather alltoall reduce allreduce scan exscan"


def _wrap_inherited_methods() -> None:
    buffered = f"{_ACCELERATED} {_OTHERS}".split()
    left_to_mpi = {
        "Python objects": _OBJECTS.split(),
        "ringcoll has no such collective": _OTHERS.split(),
        "nonblocking": [f"I{name.lower()}" for name in buffered],
        "persistent": [f"{name}_init" for name in buffered],
    }
    for reason, names in left_to_mpi.items():
        for name in names:
            setattr(Accelerated, name, _counting(getattr(MPI.Intracomm, name), reason))
    for name in _DERIVING.split():
        setattr(Accelerated, name, _deriving(getattr(MPI.Intracomm, name)))


_wrap_inherited_methods()


def accelerate(mpi_comm: MPI.Intracomm) -> Accelerated:
    """Collective. Return `mpi_comm` with its buffer collectives on ringcoll; the rest falls through to MPI.

    A long wait brings a warning, and a timeout only if RINGCOLL_TIMEOUT is set.
    """
    if not isinstance(mpi_comm, MPI.Comm) or not mpi_comm or mpi_comm.Is_inter():
        raise TypeError(f"mpi_comm must be an mpi4py intra-communicator, not {mpi_comm!r}")
    comm = mpi_comm if isinstance(mpi_comm, Accelerated) else Accelerated(mpi_comm)
    if not comm._ring:
        comm._open()
    return comm
