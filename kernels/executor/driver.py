"""Starts a bound call, and drives it to its end.

All progress is in the state, so a long wait can return to Python and go on afterwards, and on another thread.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import (
    address_of,
    compiled,
    inlined,
    load_acquire,
    now_ns,
    pause,
    sched_yield,
    sleep_ns,
)
from ringcoll.kernels.executor.desks import all_finished, is_doomed, sign
from ringcoll.kernels.executor.messages import has_notice
from ringcoll.kernels.executor.outflow import offers_pulls
from ringcoll.kernels.executor.pacing import paced_sweep
from ringcoll.kernels.executor.records import plan_at, table_at
from ringcoll.kernels.executor.streams import ANNOUNCING, HEARD, stream_sweep
from ringcoll.kernels.executor.sweep import sweep
from ringcoll.kernels.layouts.call import STRIDED_INPUT, STRIDED_OUTPUT
from ringcoll.kernels.layouts.state import Waiting

_CHECK_NS = 50_000_000  # how often a waiting call lets Python look at signals, peers and the deadline
_FIRST_YIELDS = 4  # most waits for a turn on the core end within these, with no look at the clock
_LONGEST_SLEEP_NS = 1_000_000
_TIMER_SLACK_NS = 50_000  # by which Linux may lengthen a sleep
_SLEEP_SHARE = 16  # a sleep is this fraction of the wait so far, which bounds the time that it adds
_WORKING_PROBE_NS = 3000  # a probe that takes longer has moved some of the user's data
_IS_WANTED = Waiting.is_wanted.offset  # type: ignore[attr-defined]


@inlined
def begin(state: Any, call: Any) -> bool:
    """Publish a call's signature and set it up. Returns False if there is news that Python must see first."""
    plan = plan_at(call.plan, 0)
    sign(state, call, plan)
    state.call, state.plan, state.stage, state.left_early = address_of(call), call.plan, ANNOUNCING, plan.leaves_early
    state.output = STRIDED_OUTPUT if call.output.strides else call.output.address
    state.input = state.output if call.in_place else STRIDED_INPUT if call.input.strides else call.input.address
    state.first_slice, state.end_slice = state.finished, state.finished + plan.binding.slices
    touched = max(call.input.size, call.output.size) if call.in_place else call.input.size + call.output.size
    state.is_cold = touched >= state.cold_bytes
    plan.outflow.pulls = touched >= plan.pulling_bytes and offers_pulls(plan.outflow)
    state.waiting.idle_since_ns = state.lent = state.borrowed = 0
    if state.event_limit:
        state.event_count, state.began_ns = 0, now_ns()
    return not (is_doomed(state) or (state.mpi.remote and has_notice(state)))


@compiled
def _is_wanted(state: Any) -> bool:
    return load_acquire(address_of(state.waiting) + _IS_WANTED) != 0


@compiled
def spin(state: Any, patience: int) -> bool:
    """Work until the call is done, or nothing has moved for `patience` turns. Returns whether it is done."""
    plan = plan_at(state.plan, 0)
    table = table_at(plan.table, 0)
    spins = patience if state.waiting.idle_since_ns == 0 else 0
    while state.finished < state.end_slice or (state.lent and not all_finished(state, state.end_slice)):
        if state.stage == HEARD:
            return True
        if plan.stream:
            moved = stream_sweep(state, plan)
        else:
            moved = paced_sweep(state, plan, table) if plan.lane_window else sweep(state, plan, table)
        if moved:
            state.waiting.idle_since_ns = 0
            spins = patience
        elif spins > 0:
            spins -= 1
            pause()
        else:
            return False
    return not (state.borrowed and (state.pull_error or is_doomed(state)))  # a lender that gave up may have moved on


@compiled
def _lets_mpi_work(state: Any) -> bool:
    """Probe, and say whether MPI had work to do. The first probe after a sleep is slow anyway, with cold caches."""
    has_notice(state)
    start = now_ns()
    has_notice(state)
    return now_ns() - start > _WORKING_PROBE_NS


@compiled
def drive(state: Any) -> bool:
    """Run the call, waiting by spinning, then yielding, then sleeping. Returns whether it is done."""
    waiting, mpi = state.waiting, state.mpi
    entered, first_yields = 0, _FIRST_YIELDS
    while not spin(state, waiting.spins):
        if _is_wanted(state):
            return False
        if first_yields > 0 and not mpi.remote and waiting.spins == 0:
            first_yields -= 1
            sched_yield()
            continue
        now = now_ns()
        entered = entered or now
        waiting.idle_since_ns = waiting.idle_since_ns or now
        if now - entered > _CHECK_NS or mpi.error or state.pull_error or is_doomed(state):
            return False
        waited = now - waiting.idle_since_ns
        if plan_at(state.plan, 0).lane_window and state.pacing.next_ns - now > _TIMER_SLACK_NS:
            # Ranks that yield in a loop keep one whose step is due off the cores for milliseconds.
            sleep_ns(min(state.pacing.next_ns - now - _TIMER_SLACK_NS, waited >> 2, _LONGEST_SLEEP_NS >> 1) + 1)
            if mpi.may_poll and waited >= waiting.poll_ns:
                has_notice(state)
        elif waited < waiting.yield_ns:
            if mpi.may_poll and (waited >= waiting.poll_ns or mpi.remote):
                has_notice(state)
            sched_yield()
        elif not (mpi.may_poll and _lets_mpi_work(state)):
            sleep_ns(min(waited // _SLEEP_SHARE, _LONGEST_SLEEP_NS))
    return True
