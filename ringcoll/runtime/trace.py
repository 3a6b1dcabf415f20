"""RINGCOLL_TRACE: a timeline of calls, steps and waits, in the JSON that Perfetto opens."""

import ctypes
import fcntl
import json
import os
import time
from typing import Any

from ringcoll.compiler.table import StepTable
from ringcoll.errors import name_ranks, notice
from ringcoll.kernels.layouts.state import Event, State
from ringcoll.runtime.signature import Signature
from ringcoll.runtime.team.members import Team

_STEPS_A_CALL = 1 << 15
_MOST_EVENTS = 200_000  # for each rank of a communicator, which keeps a long job's memory and file in bounds
_SHORTEST_WAIT_NS = 1000
_WEEK_NS = 7 * 24 * 3600 * 10**9
_HEAD, _TAIL = b'{"displayTimeUnit": "ns", "traceEvents": [\n', b"\n]}\n"
_LOADED_NS = time.time_ns()
_WALL_OFFSET_NS = _LOADED_NS - time.monotonic_ns()  # the wall clock lines hosts up; the other never jumps


class Trace:
    """One rank's events on one communicator. Each rank is a process, and each communicator a thread of it."""

    def __init__(self, path: str, team: Team, state: State) -> None:
        self._path, self._state = os.path.abspath(path), state
        self._place = {"pid": team.meeting.job_rank, "tid": team.token & 0xFFFF}
        self._steps = (Event * _STEPS_A_CALL)()
        self._events: list[dict[str, Any]] = []
        state.events, state.event_limit = ctypes.addressof(self._steps), _STEPS_A_CALL
        names = {
            "process_name": f"rank {team.meeting.job_rank} on {team.hosts[team.rank]}",
            "thread_name": f"rank {team.rank} of {team.size}",
        }
        self._events += [{"ph": "M", "name": key, "args": {"name": name}} | self._place for key, name in names.items()]

    def add_call(self, signature: Signature, table: StepTable | None, error: BaseException | None = None) -> None:
        """Record the call that has just ended or failed. A stream has no table, and no steps to show."""
        start, end = self._state.began_ns, time.monotonic_ns()
        details = {field: getattr(signature, field) for field in ("algorithm", "count", "type", "operation")}
        failure = {"error": f"{type(error).__name__}: {error}"} if error else {}
        self._add("call", signature.collective, start, end, call=self._state.number, **details, **failure)
        if table:
            self._add_steps(table, start, end)

    def _add_steps(self, table: StepTable, since: int, end: int) -> None:
        for event in self._steps[: min(self._state.event_count, max(_MOST_EVENTS - len(self._events), 0))]:
            sources, targets = table.peers_of(event.step)
            if event.start_ns - since > _SHORTEST_WAIT_NS and sources:
                self._add("wait", f"wait for {name_ranks(sources)}", since, event.start_ns)
            number = table.step_number(event.step)
            name = "copy" if number is None else f"step {number}"
            self._add("step", name, event.start_ns, event.end_ns, slice=event.slice, sources=sources, targets=targets)
            since = event.end_ns
        if self._state.ended:
            self._add("wait", "wait", since, end)

    def _add(self, category: str, name: str, start: int, end: int, **details: Any) -> None:
        if len(self._events) < _MOST_EVENTS or "error" in details:
            # Counted from the start of a week, as a float of microseconds since 1970 would lose the nanoseconds.
            microseconds = (start + _WALL_OFFSET_NS - _LOADED_NS // _WEEK_NS * _WEEK_NS) / 1e3
            times = {"ph": "X", "ts": microseconds, "dur": (end - start) / 1e3}
            self._events.append({"cat": category, "name": name, "args": details} | times | self._place)

    def write(self) -> None:
        """Add this rank's events to the file, which is whole JSON after each rank's turn."""
        if len(self._events) >= _MOST_EVENTS and self._place["pid"] == 0:
            notice(f"the trace holds only the first {_MOST_EVENTS:,} events of each rank")
        body = ",\n".join(map(json.dumps, self._events)).encode()
        self._events.clear()
        try:
            with open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                status = os.fstat(file.fileno())
                if status.st_size and status.st_mtime_ns > _LOADED_NS:  # by this job, not an earlier one
                    file.seek(-len(_TAIL), os.SEEK_END)
                    file.write(b",\n" + body + _TAIL)
                else:
                    file.write(_HEAD + body + _TAIL)
                    file.truncate()
        except OSError as error:
            notice(f"cannot write the trace {self._path}: {error.strerror}")
