"""The communicator: ringcoll's collectives on a group of MPI ranks."""

import operator
import os
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ringcoll.api import arrays
from ringcoll.api.collectives import Collectives, install
from ringcoll.api.consensus import agreed_topology, agreed_tuning, selector_for
from ringcoll.api.dispatch import Dispatcher
from ringcoll.api.interpreter import PLAN_ONLY
from ringcoll.api.settings import DEFAULT_TIMEOUT, Settings, read_settings
from ringcoll.errors import RingcollError, notice
from ringcoll.kernels.target import processor
from ringcoll.runtime.emulation import Clocks, Emulation
from ringcoll.runtime.engine import Engine
from ringcoll.runtime.failure import lifetime
from ringcoll.runtime.team import mpi, regroup
from ringcoll.runtime.team.members import Team
from ringcoll.runtime.team.mpi import MPI
from ringcoll.selection.tuning import Tuning, describe
from ringcoll.topology import Topology
from ringcoll.topology.mapper import restrict, without

_MAKE_ARRAYS = ("reduce_scatter", "all_gather", "all_to_all", "gather", "scatter")
_PLANNABLE = ("all_reduce", "reduce", "scan", "broadcast", *_MAKE_ARRAYS, "barrier")


class Communicator(Collectives):
    """Collectives on the ranks of `mpi_comm`, by default `MPI.COMM_WORLD`. All of them must make it.

    `topology` is a spec such as "hbd:4x4", or a TOML file; without one the hosts are discovered.
    With `emulate`, data moves at the pace of that fabric's links. A call that makes no progress
    for `timeout` seconds raises `CollectiveTimeout`.

    `mpi` is an MPI communicator of the same ranks, for the program's own messages. `close` frees it.
    """

    rank: int
    size: int
    topology: Topology
    mpi: MPI.Intracomm

    def __init__(
        self,
        mpi_comm: MPI.Intracomm | None = None,
        *,
        topology: str | os.PathLike[str] | None = None,
        emulate: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        settings = read_settings(topology, emulate, timeout)
        mpi.check_launch()
        parent = MPI.COMM_WORLD if mpi_comm is None else mpi_comm
        if not isinstance(parent, MPI.Comm) or not parent or parent.Is_inter():
            raise TypeError(f"mpi_comm must be an mpi4py intra-communicator, not {parent!r}")
        own = mpi.duplicate(parent, settings.timeout)
        install()  # any compiling happens here, where no deadline runs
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
        self.rank, self.size, self.mpi = team.rank, team.size, team.comm
        self._settings, self.topology = settings, topology
        self._engine = engine = Engine(team, settings.shared, settings.trace, owns_comm=True)
        self._emulation = Emulation(team.rank, topology, clocks) if clocks else None
        self._selector = selector_for(engine, topology, tuning)
        self._dispatcher = Dispatcher(engine, self._selector, self._emulation, settings.algorithm)
        self._ringcoll_state = self._dispatcher.address
        lifetime.close_after(engine, self)  # plans and pending calls hold the communicator too

    def _derived(self, team: Team, topology: Topology, clocks: Clocks | None) -> Self:
        derived = object.__new__(type(self))
        derived._start(team, self._settings, topology, clocks, self._selector.tuning)
        return derived

    def plan(self, collective: str, *arguments: Any, async_op: bool = False, **keywords: Any) -> Callable[[], Any]:
        """Check and bind a call of the method with this name once. Each call of the result runs it on those arrays."""
        if collective not in _PLANNABLE:
            raise ValueError(f"unknown collective {collective!r}; use one of {', '.join(_PLANNABLE)}")
        method = getattr(self, collective)
        keywords |= {name: copy(value) for name, value in keywords.items() if name.endswith("counts")}
        result = method(*arguments, async_op=PLAN_ONLY, **keywords)
        if collective in _MAKE_ARRAYS and result is not None:
            keywords["out"] = result
        return partial(method, *arguments, **keywords, **({"async_op": True} if async_op else {}))

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = np.float64) -> np.ndarray:
        """An array in shared memory, which collectives use with no staging copy. All ranks must call this."""
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
        if min(lengths, default=0) < 0:
            raise ValueError(f"the shape {lengths} has a length below zero")
        element = arrays.element_type(dtype)
        self._meet_for_empty()
        if not self._engine.state.heap:
            self._dispatcher.planner.forget()  # `auto` chooses differently from now on
        return self._engine.empty(lengths, element)

    def split(self, color: int | None, key: int = 0) -> Self | None:
        """The communicator of the ranks with this `color`, ordered by `key`, on their part of the topology.

        All ranks must call it. One that passes None or `MPI.UNDEFINED` gets None.
        """
        own = np.array([[MPI.UNDEFINED if color is None else operator.index(color), operator.index(key)]])
        colors, keys = self._gather_for_split(own).T
        members = [] if own[0, 0] == MPI.UNDEFINED else np.flatnonzero(colors == color).tolist()
        ranks = sorted(members, key=keys.__getitem__)
        team = regroup.split(self._engine.team, ranks, self._engine.state.number)
        clocks = self._emulation.clocks if self._emulation else None
        return self._derived(team, restrict(self.topology, ranks), clocks) if team else None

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
            "time_scale": self._dispatcher.time_scale,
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

    def _close(self, error: BaseException | None) -> None:
        self._engine.close("closed its communicator", error)
        self._dispatcher.planner.clear()
