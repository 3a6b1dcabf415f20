"""Records calls and steps for RINGCOLL_TRACE. Python reads the log when the communicator closes."""

from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.libc import now_ns
from ringcoll.kernels.layouts.call import Call
from ringcoll.kernels.layouts.state import TraceLog


@compiled
def trace_start(log: TraceLog, number: int, call: Call) -> None:
    log.call_count = min(log.call_count + 1, len(log.calls))
    event = log.calls[log.call_count - 1]
    event.number, event.plan, event.count, event.first_step = number, call.plan, call.count, log.step_count
    event.start_ns, event.end_ns = now_ns(), 0


@compiled
def trace_step(log: TraceLog, step: int, slice_number: int, start_ns: int) -> None:
    if log.step_count < len(log.steps):
        event = log.steps[log.step_count]
        event.step, event.slice, event.start_ns, event.end_ns = step, slice_number, start_ns, now_ns()
        log.step_count += 1


@compiled
def trace_end(log: TraceLog) -> None:
    log.calls[log.call_count - 1].end_ns = now_ns()
