"""RINGCOLL_TRACE: a timeline of calls, steps and waits, in the JSON that Perfetto opens."""

import fcntl
import json
import os
import time
from typing import Any

import numpy as np

from ringcoll.compiler.table import StepTable
from ringcoll.errors import name_ranks, notice
from ringcoll.kernels.dialect.records import pack, size_of
from ringcoll.kernels.dialect.types import Span
from ringcoll.kernels.layouts.state import CallEvent, State, StepEvent, TraceLog
from ringcoll.runtime.plans import Prepared, prepared_of
from ringcoll.runtime.team.members import Team

_MOST_EVENTS = 200_000  # for each rank of a communicator, which keeps a long job's memory and file in bounds
_SHORTEST_WAIT_NS = 1000
_WEEK_NS = 7 * 24 * 3600 * 10**9
_HEAD, _TAIL = b'{"displayTimeUnit": "ns", "traceEvents": [\n', b"\n]}\n"
_LOADED_NS = time.time_ns()
_WALL_OFFSET_NS = _LOADED_NS - time.monotonic_ns()  # the wall clock lines hosts up; the other never jumps


class Trace:
    """One rank's events on one communicator. Each rank is a process, and each communicator a thread of it."""

    def __init__(self, path: str, team: Team, state: State) -> None:
        self._path = os.path.abspath(path)
        self._place = {"pid": team.bootstrap.job_rank, "tid": team.token & 0xFFFF}
        self._events: list[dict[str, Any]] = []
        self._plans: list[Prepared] = []
        calls, steps = (np.zeros(_MOST_EVENTS, f"V{size_of(kind)}") for kind in (CallEvent, StepEvent))
        state.trace = self._log = pack(TraceLog, calls=calls, steps=steps)
        names = {
            "process_name": f"rank {team.bootstrap.job_rank} on {team.hosts[team.rank]}",
            "thread_name": f"rank {team.rank} of {team.size}",
        }
        self._events += [{"ph": "M", "name": key, "args": {"name": name}} | self._place for key, name in names.items()]

    def keep(self, plan: Prepared) -> None:
        """The log points to the plans of its calls."""
        if self._log.call_count < _MOST_EVENTS:
            self._plans.append(plan)

    def _add_call(self, call: CallEvent, steps: Span[StepEvent], error: BaseException | None, failed_ns: int) -> None:
        """A direct exchange has no table, and no steps to show."""
        if not (plan := prepared_of(call.plan)):
            return
        signature, end = plan.signature._replace(count=call.count), call.end_ns or failed_ns
        details = {field: getattr(signature, field) for field in ("algorithm", "count", "type", "operation")}
        failure = {"error": f"{type(error).__name__}: {error}"} if error else {}
        self._add("call", signature.collective, call.start_ns, end, call=call.number, **details, **failure)
        if plan.table:
            since = self._add_steps(plan.table, steps, call.start_ns)
            if error:
                self._add("wait", "wait", since, end)

    def _add_steps(self, table: StepTable, steps: Span[StepEvent], since: int) -> int:
        """Returns when the last ended."""
        for event in steps:
            sources, targets = table.peers_of(event.step)
            if event.start_ns - since > _SHORTEST_WAIT_NS and sources:
                self._add("wait", f"wait for {name_ranks(sources)}", since, event.start_ns)
            number = table.step_number(event.step)
            name = "copy" if number is None else f"step {number}"
            self._add("step", name, event.start_ns, event.end_ns, slice=event.slice, sources=sources, targets=targets)
            since = event.end_ns
        return since

    def _add(self, category: str, name: str, start: int, end: int, **details: Any) -> None:
        if len(self._events) < _MOST_EVENTS or "error" in details:
            # Counted from the start of a week, as a float of microseconds since 1970 would lose the nanoseconds.
            microseconds = (start + _WALL_OFFSET_NS - _LOADED_NS // _WEEK_NS * _WEEK_NS) / 1e3
            times = {"ph": "X", "ts": microseconds, "dur": (end - start) / 1e3}
            self._events.append({"cat": category, "name": name, "args": details} | times | self._place)

    def write(self, failure: BaseException | None, failed_ns: int) -> None:
        """Add this rank's events to the file, which is whole JSON after each rank's turn."""
        calls = list(self._log.calls[: self._log.call_count])
        for call, end in zip(calls, [*(later.first_step for later in calls[1:]), self._log.step_count]):
            error = failure if call is calls[-1] else None
            if error or len(self._events) < _MOST_EVENTS:
                self._add_call(call, self._log.steps[call.first_step : end], error, failed_ns or time.monotonic_ns())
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
