"""One rank's executor: its state, its memory and its memo of recent calls."""

import ctypes
from contextlib import suppress

import numpy as np

from ringcoll.errors import PeerFailure, RingcollError
from ringcoll.kernels.cache import address_of
from ringcoll.kernels.layouts.packed import blank, pack
from ringcoll.kernels.layouts.shared import FIRST_DATA_TAG
from ringcoll.kernels.layouts.state import State
from ringcoll.kernels.operations import COPY_KERNEL
from ringcoll.kernels.python.callables import entry
from ringcoll.runtime.background import Background
from ringcoll.runtime.binding import BoundPlan, plan_at
from ringcoll.runtime.failure import lifetime
from ringcoll.runtime.failure.watch import Watch
from ringcoll.runtime.memory.heap import Heap
from ringcoll.runtime.memory.host import HostMemory
from ringcoll.runtime.memos import Memos, memo_fields
from ringcoll.runtime.signature import Signature
from ringcoll.runtime.team import mpi
from ringcoll.runtime.team.members import Team
from ringcoll.runtime.team.mpi import MPI
from ringcoll.runtime.trace import Trace

_SPINS = 2000  # about 50 us: longer than a peer's slice takes, and short if the peer has lost its core
_YIELD_NS = 20_000_000  # a sleeper wakes late, so sleep only once the wait dwarfs that
_THROTTLED_YIELD_NS = 100_000  # under a quota, yielding spends the time that the working ranks need
_POLL_NS = 200_000  # how long a wait on shared memory goes before it lets MPI progress, for each rank of a core

_MPI_SCRATCH_BYTES = 128  # a flag and the largest MPI_Status

_wreckage: list[object] = []  # memory that MPI may still read, for sends that never completed


class Engine:
    """Collective. Runs plans, one at a time."""

    def __init__(self, team: Team, shared: bool, trace: str) -> None:
        self.team = team
        self.memory = HostMemory(team, shared)
        self._refusal = ""
        self._heap: Heap | None = None
        self._last: Signature | None = None
        self.state = self._initial_state()
        self.bytes_to = (ctypes.c_int64 * team.size).from_address(self.state.bytes_to)
        self.memos = Memos(self.state)
        address = ctypes.addressof(self.state)
        self.try_run = entry("run", address)
        self.watch = Watch(team, self.memory, self.state, entry("resume", address), self._awaited)
        self._supervise = self.watch.supervise
        self.state.supervisor = id(self._supervise)
        self.background = Background(self.state)
        self.trace = Trace(trace, team, self.state) if trace else None
        lifetime.register(self)

    def _initial_state(self) -> State:
        team, memory = self.team, self.memory
        crowded = team.crowding[team.rank] > 1
        own = team.members[team.rank]
        remote = len(memory.ranks) < team.size
        return pack(
            State,
            **memo_fields(),
            alarm=memory.address,
            desk=memory.address + memory.desk_offset(team.rank),
            desks=memory.address + memory.desk_offset(memory.ranks[0]),
            desk_count=len(memory.ranks),
            bytes_to=blank(ctypes.c_int64, team.size),
            copy=address_of(COPY_KERNEL),
            spins=0 if crowded else _SPINS // 10 if remote else _SPINS,
            yield_ns=_THROTTLED_YIELD_NS if crowded and own.quota_cores < len(own.cpus) else _YIELD_NS,
            poll_ns=int(_POLL_NS * max(team.crowding[team.rank], 1)),
            chain=team.token,
            remote=remote,
            may_poll=True,
            comm=team.comm.handle,
            byte_type=MPI.BYTE.handle,
            any_source=MPI.ANY_SOURCE,
            tag_limit=(MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767) - FIRST_DATA_TAG,
            flag=bytes(_MPI_SCRATCH_BYTES),
            **{
                name: mpi.function_address(f"MPI_{name.title()}")
                for name in ("isend", "issend", "irecv", "test", "iprobe")
            },
        )

    def check_usable(self) -> None:
        if self._refusal:
            raise RingcollError(self._refusal)
        if self.state.ended:
            failure = self.watch.failure
            kind = type(failure) if isinstance(failure, RingcollError) else RingcollError
            cause = f"{type(failure).__name__}: {failure}" if failure else "an interruption"
            raise kind(f"this communicator cannot be used after its earlier failure, {cause}")

    def run(self, plan: BoundPlan, source: np.ndarray, target: np.ndarray) -> None:
        if self.trace and not (self.state.busy or self.state.ended):
            with self.trace.call(plan):
                ran = self.try_run(plan.address, source, target)
        else:
            ran = self.try_run(plan.address, source, target)
        if not ran:
            self.check_usable()
            raise RingcollError("another thread is in a call on this communicator; give each thread its own")

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Collective the first time, when it maps the heap."""
        if self._heap is None:
            self._heap = Heap(self.team, self.memory.ranks)
            self.state.heap, self.state.heap_bytes = self._heap.address, self._heap.size
            self.memos.forget()  # `auto` chooses differently from now on
        return self._heap.empty(shape, dtype)

    def last_signature(self) -> Signature | None:
        if not self._refusal and (report := self.watch.reports.read(self.team.rank)).calls:
            self._last = Signature.unpack(report.calls[report.last_call].signature)
        return self._last

    def _awaited(self) -> tuple[int, ...]:
        """The peers whose messages the oldest unfinished slice lacks."""
        state, plan = self.state, plan_at(self.state.plan)
        return plan.awaited(state.finished, state.chain) if plan and state.finished < state.started else ()

    def _settle(self, reason: str, raised: bool = False) -> None:
        """Let pending asynchronous calls finish, or after an exception, make them fail."""
        if self.background.pending and not self._refusal:
            if raised:
                self.watch.end(max(self.state.call, 1), PeerFailure, reason)
            self.background.drain()

    def withdraw(self, reason: str) -> None:
        """Release the ranks that are still waiting for this one, but keep the MPI communicator."""
        self._settle(reason)
        if self._refusal or self.state.busy:
            raise RingcollError(self._refusal or "another thread is in a call on this communicator")
        self.watch.end(self.state.call + 1, PeerFailure, reason)

    def close(self, reason: str, error: BaseException | None = None) -> None:
        """Leave the communicator. This waits for no other rank, unless this one has only been sending.

        An `error` that the program raised takes the place of the reason, and nothing is waited for.
        """
        if self._refusal:
            return
        raised = error is not None
        reason = f"raised {error!r}" if raised else reason
        self._settle(reason, raised)
        state, plan = self.state, plan_at(self.state.plan)
        failed, state.ended = state.ended, 1  # first, so that no other thread can start a call
        if state.busy:
            state.ended = failed
            raise RingcollError("another thread is in a call on this communicator; close it after that call")
        self.background.stop()
        self.last_signature()
        self._refusal = "this communicator is closed"
        try:
            if not failed and plan and plan.table.record.sends_only and not (self.watch.has_ended or raised):
                self.watch.confirm()
        finally:
            self.watch.end(state.call + 1 - failed, PeerFailure, reason)
            if self.trace:
                self.trace.write()
            self._release(plan if failed and state.remote else None)

    def _release(self, stranded: BoundPlan | None) -> None:
        """`stranded` failed with MPI messages out. They may still arrive, so the communicator is never freed."""
        if stranded:
            table = stranded.table
            for index, request in enumerate(table.requests):
                if request.pending and index % table.record.request_count < table.record.receive_count:
                    with suppress(MPI.Exception):
                        receive = MPI.Request.fromhandle(request.handle)
                        receive.Cancel()
                        receive.Test()
            _wreckage.append(self.memory)
        else:
            self.memory.mapping.close()
        self.memos.close()
        self._heap = None  # arrays that are still in use keep it
        lifetime.unregister(self, None if stranded else self.watch.reports.mail)

    def disown(self) -> None:
        """In a forked child, which must not touch what its parent shares with other ranks."""
        self.state.ended = 1
        self._refusal = "this communicator belongs to the parent of this forked process"
