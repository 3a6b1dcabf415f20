"""The communicator: ringcoll's collectives on a group of MPI ranks."""

from types import TracebackType
from typing import Any, Self

from ringcoll import arrays, calls
from ringcoll.algorithms.catalogue import applicable
from ringcoll.calls import NOTHING, Call, Counts
from ringcoll.errors import RingcollError, TopologyError
from ringcoll.kernels.cache import address_of
from ringcoll.runtime import mpi
from ringcoll.runtime.binding import Plan
from ringcoll.runtime.emulation import Emulation, clock_count
from ringcoll.runtime.engine import Engine
from ringcoll.runtime.mpi import MPI
from ringcoll.runtime.planner import Planner, Request
from ringcoll.runtime.team import Team
from ringcoll.schedule.program import Builder
from ringcoll.selection import Selector
from ringcoll.settings import DEFAULT_TIMEOUT, Settings, read_settings
from ringcoll.topology import Topology
from ringcoll.topology.mapper import load_topology

Algorithm = str | Builder


class Communicator:
    """Collectives on the ranks of `mpi_comm`, by default `MPI.COMM_WORLD`. All of them must make it.

    `topology` is a spec such as "hbd:4x4", or a TOML file; without one the hosts are discovered.
    With `emulate`, data moves at the pace of that fabric's links. A call that makes no progress
    for `timeout` seconds raises `CollectiveTimeout`.
    """

    rank: int
    size: int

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
        address_of("quick")  # any compiling happens here, where no deadline runs
        team = Team.gather(own, settings.timeout)
        try:
            fabric = _agreed_topology(team, settings)
        except RingcollError:
            own.Free()
            raise
        self._start(team, settings, fabric)

    def _start(self, team: Team, settings: Settings, topology: Topology) -> None:
        self.rank, self.size = team.rank, team.size
        self._settings, self._topology = settings, topology
        self._engine = engine = Engine(team, settings.transport != "mpi", clock_count(topology) * settings.emulate)
        try:
            self._emulation = Emulation(team, engine.memory, topology) if settings.emulate else None
        except TopologyError:
            engine.close("could not emulate")
            raise
        self._quick = engine.quick
        self._time_scale = self._emulation.scale if self._emulation else 1.0
        crowding = max(map(team.ranks_per_core, {m.machine: r for r, m in enumerate(team.members)}.values()))
        selector = Selector(topology, len(set(engine.memory.hosts)), crowding)
        self._planner = Planner(team.rank, engine.memory, selector, engine.state.tag_limit, self._emulation)

    def all_reduce(self, x: Any, op: Any = "sum", *, out: Any = None, algorithm: Algorithm = "auto") -> Any:
        """Reduce all ranks' `x`, in place unless `out` is given. Every rank gets the same bits."""
        if self._quick(x, out, "all_reduce", op, algorithm):
            return x if out is None else out
        return self._call(calls.all_reduce(x, op, out), algorithm, (x, out, "all_reduce", op, algorithm))

    def reduce_scatter(
        self, x: Any, op: Any = "sum", *, out: Any = None, counts: Counts = None, algorithm: Algorithm = "auto"
    ) -> Any:
        """Reduce all ranks' `x`, and return this rank's rows: `counts[rank]`, or as `np.array_split` divides them."""
        if self._quick(x, out, "reduce_scatter", op, algorithm, counts):
            return out
        memo = (x, out, "reduce_scatter", op, algorithm, None) if out is not None and counts is None else None
        return self._call(calls.reduce_scatter(self.rank, self.size, x, op, out, counts), algorithm, memo)

    def all_gather(self, x: Any, *, out: Any = None, counts: Counts = None, algorithm: Algorithm = "auto") -> Any:
        """Return all ranks' `x` joined on axis 0. Where they differ in rows, `counts` lists each rank's."""
        if self._quick(x, out, "all_gather", algorithm, counts):
            return out
        memo = (x, out, "all_gather", algorithm, None) if out is not None and counts is None else None
        return self._call(calls.all_gather(self.rank, self.size, x, out, counts), algorithm, memo)

    def barrier(self) -> None:
        """Return when all ranks have called this."""
        if not self._quick(NOTHING, None, "barrier"):
            self._call(calls.BARRIER, "auto", (NOTHING, None, "barrier"))

    def stats(self) -> dict[str, Any]:
        """`algorithm` is the last one run. `bytes_to` is the payload sent so far, by peer rank.

        `time_scale` is the wall-clock seconds that one second of an emulated fabric took in the last call.
        """
        last = self._engine.last_signature()
        sent = dict(enumerate(self._engine.bytes_to.tolist()))
        return {"algorithm": last.algorithm if last else None, "bytes_to": sent, "time_scale": self._time_scale}

    def close(self) -> None:
        """Free everything. Safe to call twice, and optional at exit."""
        self._close("closed its communicator")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._close("closed its communicator" if error is None else f"raised {error!r}")

    def __repr__(self) -> str:
        return f"<ringcoll.Communicator: rank {self.rank} of {self.size} on {self._topology.spec}>"

    def _close(self, reason: str) -> None:
        self._engine.close(reason)
        self._planner.clear()

    def _plan(self, call: Call, algorithm: Algorithm) -> Plan:
        self._engine.check_usable()
        if not (isinstance(algorithm, str) or callable(algorithm)):
            raise TypeError(f"algorithm must be a name or a function, not {algorithm!r}")
        preferred = self._settings.algorithm
        if algorithm == "auto" != preferred and call.name != "barrier":
            algorithm = preferred if preferred in applicable(call.name, self._topology) else algorithm
        dtype = call.source.dtype
        element = arrays.type_name(dtype)
        return self._planner.plan(
            Request(call.name, algorithm, element, dtype.itemsize, call.blocks, call.operation, call.root)
        )

    def _call(self, call: Call, algorithm: Algorithm, memo: tuple[Any, ...] | None) -> Any:
        """Run a call that the quick entry declined, and teach it calls like `memo`."""
        plan = self._plan(call, algorithm)
        if self._run(plan, call) and memo and not self._emulation:
            self._engine.remember(plan, *memo)
        if self._emulation:
            self._time_scale = self._emulation.scale * plan.record.slowdown
            self._emulation.warn_if_behind(self._engine.state)
        return call.result

    def _run(self, plan: Plan, call: Call) -> bool:
        """Returns whether the arrays were used where they lie. Others go through contiguous copies."""
        source, target = call.source, call.target
        if not arrays.is_plain(source):
            source = arrays.plain_like(source)
            source[...] = call.source
        if not arrays.is_plain(target):
            target = source if call.source is target else arrays.plain_like(target)
        self._engine.run(plan, source, target)
        if target is not call.target:
            call.target[...] = target
        return source is call.source and target is call.target


def _agreed_topology(team: Team, settings: Settings) -> Topology:
    """Collective. If any rank has a bad or a different setting, all raise."""
    topology, problem = None, None
    try:
        topology = load_topology(settings.topology, team.hosts)
    except TopologyError as error:
        problem = error
    # Each rank reads a topology file itself, and two hosts may have different files at one path.
    shape = hash((topology.links, topology.domains, topology.ring)) if topology else 0
    views = team.share((settings, problem, shape))
    for field in ("topology", "emulate", "transport", "algorithm"):
        values = {rank: getattr(theirs, field) for rank, (theirs, *_) in enumerate(views)}
        if len(set(values.values())) > 1:
            raise team.disagreement("Communicator()", field, values)
    for _, problem, _ in views:
        if problem:
            raise problem
    if len({view[2] for view in views}) > 1:
        contents = {rank: f"contents {view[2] & 0xFFFFFF:06x}" for rank, view in enumerate(views)}
        raise team.disagreement("Communicator()", f"topology {settings.topology}", contents)
    assert topology
    return topology
