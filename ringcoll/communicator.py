"""The communicator: ringcoll's collectives on a group of MPI ranks."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import TracebackType
from typing import Any, Self

import numpy as np

from ringcoll.algorithms.catalogue import Choice
from ringcoll.api import arrays, calls
from ringcoll.api.calls import Counts
from ringcoll.api.consensus import agreed_topology, agreed_tuning
from ringcoll.api.dispatch import Deferral, Dispatcher
from ringcoll.api.settings import DEFAULT_TIMEOUT, Settings, read_settings
from ringcoll.errors import RingcollError, notice
from ringcoll.kernels.cache import address_of
from ringcoll.kernels.target import processor
from ringcoll.runtime.emulation import Clocks, Emulation
from ringcoll.runtime.engine import Engine
from ringcoll.runtime.failure import lifetime
from ringcoll.runtime.memos import Counters
from ringcoll.runtime.repeatable import repeatable
from ringcoll.runtime.team import mpi, regroup
from ringcoll.runtime.team.members import Team
from ringcoll.runtime.team.mpi import MPI
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.selection import Selector, Shape
from ringcoll.selection.tuning import Tuning, describe
from ringcoll.topology import Topology
from ringcoll.topology.mapper import restrict, without


class Communicator:
    """Collectives on the ranks of `mpi_comm`, by default `MPI.COMM_WORLD`. All of them must make it.

    `topology` is a spec such as "hbd:4x4", or a TOML file; without one the hosts are discovered.
    With `emulate`, data moves at the pace of that fabric's links. A call that makes no progress
    for `timeout` seconds raises `CollectiveTimeout`.
    """

    __slots__ = ("__dict__", "__weakref__", "_ringcoll_state")  # see `Memos.serve`
    rank: int
    size: int
    topology: Topology

    def __init__(
        self,
        mpi_comm: MPI.Intracomm | None = None,
        *,
        topology: Any = None,
        emulate: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        settings = read_settings(topology, emulate, timeout)
        mpi.check_launch()
        parent = MPI.COMM_WORLD if mpi_comm is None else mpi_comm
        if not isinstance(parent, MPI.Comm) or not parent or parent.Is_inter():
            raise TypeError(f"mpi_comm must be an mpi4py intra-communicator, not {parent!r}")
        own, arrival = MPI.Intracomm(parent).Idup()
        mpi.wait(arrival, settings.timeout)
        address_of("run")  # any compiling happens here, where no deadline runs
        team = Team.gather(own, settings.timeout)
        try:
            fabric = agreed_topology(team, settings)
            tuning = agreed_tuning(team, settings)
            clocks = Clocks(team, fabric, settings.shared) if emulate else None
        except (RingcollError, ValueError):
            own.Free()
            raise
        self._start(team, settings, fabric, clocks, tuning)
        if tuning and not self._selector.tuning and self.rank == 0 and mpi_comm in (None, MPI.COMM_WORLD):
            theirs, ours = describe(tuning.shape, tuning.processor), describe(self._selector.shape, processor()[0])
            notice(f"warning: the tuning table {settings.tuning} is not used. It is for {theirs}; this is {ours}")

    def _start(
        self, team: Team, settings: Settings, topology: Topology, clocks: Clocks | None, tuning: Tuning | None
    ) -> None:
        self.rank, self.size = team.rank, team.size
        self._settings, self.topology = settings, topology
        self._engine = engine = Engine(team, settings.shared, settings.trace)
        self._emulation = Emulation(team.rank, topology, clocks) if clocks else None
        shape = Shape(team.size, len(set(engine.memory.hosts)), max(team.crowding))
        fits = tuning and all(team.share((tuning.shape, tuning.processor) == (shape, processor()[0])))
        self._selector = selector = Selector(topology, shape, tuning if fits else None)
        self._call = Dispatcher(engine, selector, self._emulation, settings.algorithm)
        self._repeat_calls_of(self, Communicator)
        lifetime.close_after(engine, self._call)  # plans and pending calls hold the dispatcher too

    def _derived(self, team: Team, topology: Topology, clocks: Clocks | None) -> Self:
        derived = object.__new__(type(self))
        derived._start(team, self._settings, topology, clocks, self._selector.tuning)
        return derived

    @repeatable("x", "out")
    def all_reduce(
        self, x: Any, op: Any = "sum", *, out: Any = None, algorithm: Choice = "auto", async_op: bool = False
    ) -> Any:
        """Reduce all ranks' `x`, in place unless `out` is given. Every rank gets the same bits."""
        return self._call(calls.all_reduce(x, op, out), algorithm, async_op)

    @repeatable("x", "out")
    def reduce_scatter(
        self,
        x: Any,
        op: Any = "sum",
        *,
        out: Any = None,
        counts: Counts = None,
        algorithm: Choice = "auto",
        async_op: bool = False,
    ) -> Any:
        """Reduce all ranks' `x`, and return this rank's rows: `counts[rank]`, or as `np.array_split` divides them."""
        return self._call(calls.reduce_scatter(self.rank, self.size, x, op, out, counts), algorithm, async_op)

    @repeatable("x", "out")
    def all_gather(
        self, x: Any, *, out: Any = None, counts: Counts = None, algorithm: Choice = "auto", async_op: bool = False
    ) -> Any:
        """Return all ranks' `x` joined on axis 0. Where they differ in rows, `counts` lists each rank's."""
        return self._call(calls.all_gather(self.rank, self.size, x, out, counts), algorithm, async_op)

    @repeatable("x", "out")
    def all_to_all(
        self,
        x: Any,
        *,
        out: Any = None,
        send_counts: Counts = None,
        recv_counts: Counts = None,
        algorithm: Choice = "auto",
        async_op: bool = False,
    ) -> Any:
        """Send block j of axis 0 to rank j, and return what arrived. Counts are rows; all ranks or none give them."""
        if send_counts is None and recv_counts is None:
            return self._call(calls.all_to_all(self.size, x, out), algorithm, async_op)
        counts = calls.counts_to_share(self.size, x, out, send_counts, recv_counts)
        return self._call.after(counts, partial(calls.uneven_all_to_all, self.rank, x, out), algorithm, async_op)

    @repeatable("x")
    def broadcast(self, x: Any, root: int = 0, *, algorithm: Choice = "auto", async_op: bool = False) -> Any:
        """Overwrite every rank's `x` with the root's, and return `x`."""
        return self._call(calls.broadcast(self.rank, self.size, x, root), algorithm, async_op)

    @repeatable("x", "out")
    def reduce(
        self,
        x: Any,
        op: Any = "sum",
        root: int = 0,
        *,
        out: Any = None,
        algorithm: Choice = "auto",
        async_op: bool = False,
    ) -> Any:
        """As `all_reduce` on the root. The other ranks keep `x`, ignore `out` and get None."""
        return self._call(calls.reduce(self.rank, self.size, x, op, root, out), algorithm, async_op)

    @repeatable()
    def barrier(self, *, algorithm: Choice = "auto", async_op: bool = False) -> Any:
        """Return when all ranks have called this. `algorithm` is one for `all_reduce`."""
        return self._call(calls.BARRIER, algorithm, async_op)

    def plan(self, collective: str, *arguments: Any, async_op: bool = False, **keywords: Any) -> Callable[[], Any]:
        """Check and bind a call of the method with this name once. Each call of the result runs it on those arrays."""
        if collective not in (*COLLECTIVES, "barrier"):
            raise ValueError(f"unknown collective {collective!r}; use one of {', '.join(COLLECTIVES)}, barrier")
        return getattr(self, collective)(*arguments, async_op=Deferral(async_op), **keywords)

    def empty(self, shape: int | Sequence[int], dtype: Any = np.float64) -> np.ndarray:
        """An array in shared memory, which collectives use with no staging copy. All ranks must call this."""
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if min(lengths, default=0) < 0:
            raise ValueError(f"the shape {lengths} has a length below zero")
        element = arrays.element_type(dtype)
        self._call(calls.BARRIER._replace(name="empty"))
        return self._engine.empty(lengths, element)

    def split(self, color: int | None, key: int = 0) -> Self | None:
        """The communicator of the ranks with this `color`, ordered by `key`, on their part of the topology.

        All ranks must call it. One that passes None or `MPI.UNDEFINED` gets None.
        """
        own = np.array([[MPI.UNDEFINED if color is None else operator.index(color), operator.index(key)]])
        call = calls.all_gather(0, self.size, own, None, None)._replace(name="split")
        colors, keys = self._call(call).T
        if own[0, 0] == MPI.UNDEFINED:
            return None
        ranks = sorted(np.flatnonzero(colors == color).tolist(), key=keys.__getitem__)
        clocks = self._emulation.clocks if self._emulation else None
        return self._derived(regroup.subteam(self._engine.team, ranks), restrict(self.topology, ranks), clocks)

    def reconfigure(self, failed: Iterable[int] | None = None) -> Self:
        """Close this communicator, and return one of the survivors, in their old order. Only they call it.

        They all name the same `failed` ranks. Under Open MPI's ULFM they may leave that to MPI.
        """
        team = self._engine.team
        if failed is None:
            regroup.require_fault_tolerance()
            self._engine.withdraw("left to reconfigure")
            survivors, ranks = regroup.survivors(team)
            topology = without(self.topology, [rank for rank in range(self.size) if rank not in ranks])
        else:
            dropped = sorted(set(map(operator.index, failed)))
            if self.rank in dropped or not set(dropped) <= set(range(self.size)):
                raise ValueError(
                    f"failed must list other ranks from 0 to {self.size - 1}; rank {self.rank} gave {dropped}"
                )
            topology = without(self.topology, dropped)
            self._engine.withdraw(f"left to reconfigure without ranks {dropped}")
            regroup.agree_on_failed(team, dropped)
            survivors = regroup.subteam(team, [rank for rank in range(self.size) if rank not in dropped])
        self.close()
        clocks = Clocks(survivors, topology, self._settings.shared) if self._emulation else None
        return self._derived(survivors, topology, clocks)

    def stats(self) -> dict[str, Any]:
        """`algorithm` is the last one run. `bytes_to` is the payload sent so far, by peer rank.

        On an emulated fabric, `link_bytes` is that payload by link, and `time_scale` is the wall-clock
        seconds that one second of the fabric took in the last call. `machine` is what `auto` chooses by.
        """
        last, shape = self._engine.last_signature(), self._selector.shape
        sent = dict(enumerate(self._engine.bytes_to))
        return {
            "algorithm": last.algorithm if last else None,
            "bytes_to": sent,
            "link_bytes": self._emulation.link_bytes() if self._emulation else {},
            "time_scale": self._call.time_scale,
            "emulated": self._emulation is not None,
            "machine": {"ranks": shape.ranks, "hosts": shape.hosts, "ranks_per_core": shape.crowding},
        }

    def close(self) -> None:
        """Free everything. Safe to call twice, and optional at exit."""
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._close(error)

    def __repr__(self) -> str:
        return f"<ringcoll.Communicator: rank {self.rank} of {self.size} on {self.topology.spec}>"

    def _repeat_calls_of(self, owner: Any, kind: type, counters: Counters | None = None) -> None:
        if not self._call.watches_calls:
            self._engine.memos.serve(owner, kind, counters)

    def _close(self, error: BaseException | None) -> None:
        self._engine.close("closed its communicator", error)
        self._call.planner.clear()
