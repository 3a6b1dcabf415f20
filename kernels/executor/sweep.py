"""The executor: runs any step table over all slices of a buffer.

All its progress is in the state, so it can return to Python during a long wait and go on afterwards.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import (
    compiled,
    load_acquire,
    mix,
    now_ns,
    pause,
    sched_yield,
    sleep_ns,
    store_release,
    words,
)
from ringcoll.kernels.executor.messages import has_notice, is_complete
from ringcoll.kernels.executor.pacing import paced_sweep
from ringcoll.kernels.executor.records import entry_at, lane_at, plan_at, step_at, table_at
from ringcoll.kernels.executor.steps import cursors_of, fire, is_ready, open_slice
from ringcoll.kernels.layouts.shared import DESK_BYTES, DESK_HISTORY, ENTRY_BYTES, HISTORY, SIGNATURE_WORDS

_CHECK_NS = 50_000_000  # how often a waiting call lets Python look at signals, peers and the deadline
_FIRST_YIELDS = 4  # most waits for a turn on the core end within these, with no look at the clock
_LONGEST_SLEEP_NS = 1_000_000
_SLEEP_SHARE = 16  # a sleep is this fraction of the wait so far, which bounds the time that it adds


@compiled
def _is_doomed(state: Any) -> bool:
    return 0 < load_acquire(state.alarm) <= state.call


@compiled
def begin(state: Any, plan_address: int, source: int, target: int) -> bool:
    """Publish a call's signature and set it up. Returns False if there is news that Python must see first."""
    plan = plan_at(plan_address, 0)
    state.call += 1
    state.chain = mix(state.chain, plan.digest)
    state.plan, state.input, state.output = plan_address, source, target
    state.first_slice = state.finished
    state.end_slice = state.finished + plan.slices
    state.idle_since_ns = state.lent = state.borrowed = 0
    entry = state.desk + DESK_HISTORY + (state.call & HISTORY - 1) * ENTRY_BYTES
    store_release(entry, 0)
    entry_at(entry, 0).chain = state.chain
    signature = words(entry + ENTRY_BYTES - 8 * SIGNATURE_WORDS)
    for index in range(SIGNATURE_WORDS):
        signature[index] = words(plan.signature)[index]
    store_release(entry, state.call)
    return not (_is_doomed(state) or (state.remote and has_notice(state)))


@compiled
def _all_finished(state: Any, needed: int) -> bool:
    """Whether every rank of the host has finished this many slices."""
    if state.all_done < needed:
        least = state.finished
        for index in range(state.desk_count):
            least = min(least, load_acquire(state.desks + index * DESK_BYTES))
        state.all_done = least
    return state.all_done >= needed


@compiled
def _advance(state: Any, plan: Any, table: Any, number: int) -> bool:
    """Take each lane of one slice as far as it can go. Returns whether any step fired."""
    cursors = cursors_of(plan, table, number)
    fired = False
    for lane in range(table.lane_count):
        while cursors[lane] < lane_at(table.lanes, lane).end_step:
            step = step_at(table.steps, cursors[lane])
            if not is_ready(state, plan, table, number, step):
                break
            fire(state, plan, table, number, cursors[lane])
            cursors[lane] += 1
            fired = True
    return fired


@compiled
def _is_over(state: Any, plan: Any, table: Any, number: int) -> bool:
    cursors = cursors_of(plan, table, number)
    for lane in range(table.lane_count):
        if cursors[lane] < lane_at(table.lanes, lane).end_step:
            return False
    for request in range(table.receive_count, table.request_count):
        if not is_complete(state, plan, table, number, request):
            return False
    return True


@compiled
def _sweep(state: Any, plan: Any, table: Any) -> bool:
    """Do some work, on the oldest slice that has any, as its data is the likeliest to be in cache."""
    end = min(state.end_slice, state.finished + plan.window)
    while state.started < end and _all_finished(state, state.started - plan.frame_mask):  # its frame is free
        open_slice(state, plan, table)
    moved = False
    for number in range(state.finished, state.started):
        if _advance(state, plan, table, number):
            moved = True
            break
    while state.finished < state.started and _is_over(state, plan, table, state.finished):
        state.finished += 1
        store_release(state.desk, state.finished)
        moved = True
    return moved


@compiled
def spin(state: Any) -> bool:
    """Work until the call is done, or nothing has moved for `state.spins` turns. Returns whether it is done."""
    plan = plan_at(state.plan, 0)
    table = table_at(plan.table, 0)
    spins = state.spins if state.idle_since_ns == 0 else 0
    while state.finished < state.end_slice or (state.lent and not _all_finished(state, state.end_slice)):
        if paced_sweep(state, plan, table) if plan.lane_window else _sweep(state, plan, table):
            state.idle_since_ns = 0
            spins = state.spins
        elif spins > 0:
            spins -= 1
            pause()
        else:
            return False
    return not (state.borrowed and _is_doomed(state))  # a lender that gave up may have changed its array


@compiled
def drive(state: Any) -> bool:
    """Run the call, waiting by spinning, then yielding, then sleeping. Returns whether it is done."""
    entered, first_yields = 0, _FIRST_YIELDS
    while not spin(state):
        if first_yields > 0 and not state.remote and state.spins == 0:
            first_yields -= 1
            sched_yield()
            continue
        now = now_ns()
        entered = entered or now
        state.idle_since_ns = state.idle_since_ns or now
        if now - entered > _CHECK_NS or state.mpi_error or _is_doomed(state):
            return False
        waited = now - state.idle_since_ns
        if state.may_poll and (waited > state.poll_ns or state.remote):
            has_notice(state)
        if waited < state.yield_ns:
            sched_yield()
        else:
            sleep_ns(min(waited // _SLEEP_SHARE, _LONGEST_SLEEP_NS))
    return True
