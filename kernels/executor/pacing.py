"""Runs a step table against the wall clock, as if its messages crossed emulated links.

Each link and port has a busy-until time in shared memory. A sender advances them, and writes the
time of arrival beside its flag. The receiver's step is held back until the clock has reached it.
Times follow from when a step was due, not from when the host got round to it, so a late wake-up
delays nothing else for good.

A buffer too large for the staging memory goes in rounds. Each starts when all ranks have finished
the one before and pays its share of the latencies and gaps, so the rounds add up to one pass of whole chunks.

A pipeline opens with a burst of messages that are all due at once. Its ranks start together, and book that burst slice
by slice. Otherwise whichever rank first got a core would put all its slices ahead of the others' first.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, load_acquire, now_ns, store_release, words
from ringcoll.kernels.executor.clocks import occupy
from ringcoll.kernels.executor.records import (
    frame_index,
    header_at,
    header_of,
    hold_at,
    lane_at,
    step_at,
    transfer_at,
    wait_at,
)
from ringcoll.kernels.executor.steps import cursors_of, fire, is_ready, open_slice, payload_bytes
from ringcoll.kernels.layouts.shared import DESK_BYTES, DESK_OPENING, DESK_ROUND_ENDS
from ringcoll.kernels.layouts.table import LANE

_NEVER = 1 << 62
_FS_PER_NS = 1_000_000


@compiled
def _times_of(plan: Any, table: Any, number: int) -> Any:
    """When each step of a slice was due, for those that have fired."""
    return words(plan.times + 8 * frame_index(plan, number) * table.step_count)


@compiled
def _round_end(desk: int, round_number: int) -> Any:
    """A rank is at most one round ahead of another, so two words take turns."""
    return words(desk + DESK_ROUND_ENDS + 8 * (round_number & 1))


@compiled
def _all_open(state: Any, mark: int) -> bool:
    """Say that this rank has come this far, and whether all have."""
    if load_acquire(state.desk + DESK_OPENING) < mark:
        store_release(state.desk + DESK_OPENING, mark)
    for index in range(state.desk_count):
        if load_acquire(state.desks + index * DESK_BYTES + DESK_OPENING) < mark:
            return False
    return True


@compiled
def _start_round(state: Any, plan: Any, table: Any) -> bool:
    if state.started == state.first_slice and state.pacing.entered_ns == 0:
        state.pacing.entered_ns = state.pacing.clock_ns = now_ns()
        if plan.window > 1:
            _round_end(state.desk, state.pacing.round)[0] = state.pacing.clock_ns
    if plan.window > 1 and not _all_open(state, state.started + 1):
        return False
    start = state.pacing.clock_ns
    for index in range(state.desk_count):
        desk = state.desks + index * DESK_BYTES
        if load_acquire(desk) < state.started:
            return False
        start = max(start, _round_end(desk, state.pacing.round)[0])
    state.pacing.round += 1
    state.pacing.round_start_ns = state.pacing.clock_ns = start
    for _ in range(plan.window):
        open_slice(state, plan, table)
    return True


@compiled
def _front(state: Any, plan: Any, table: Any, lane: int) -> int:
    row = lane_at(table.lanes, lane)
    row.front = max(row.front, state.finished)
    while row.front < state.started and cursors_of(plan, table, row.front)[lane] == row.end_step:
        row.front += 1
    return row.front


@compiled
def _due(state: Any, plan: Any, table: Any, number: int, lane: int) -> int:
    """When the lane's next step may fire, or _NEVER if that is not known yet."""
    bounds, row = lane_at(table.lanes, lane), cursors_of(plan, table, number)[lane]
    if row == bounds.end_step or not is_ready(state, plan, table, number, step_at(table.steps, row)):
        return _NEVER
    times, ahead = _times_of(plan, table, number), number - plan.lane_window
    if row > bounds.first_step:
        due = times[row - 1]
    elif ahead < state.finished:
        due = state.pacing.round_start_ns
    else:
        due = _times_of(plan, table, ahead)[bounds.end_step - 1]
    step = step_at(table.steps, row)
    for index in range(step.first_wait, step.end_wait):
        wait = wait_at(table.waits, index)
        due = max(
            due, times[wait.mark] if wait.kind == LANE else header_at(header_of(plan, number, wait.index), 0).note
        )
    return due


@compiled
def _book(state: Any, plan: Any, table: Any, number: int, step: Any, due: int) -> None:
    size = payload_bytes(state, plan, table, number, step)
    for index in range(step.first_send, step.end_send):
        send = transfer_at(table.sends, index)
        passed = due
        for position in range(send.first_hold, send.end_hold):
            hold = hold_at(table.holds, position)
            fixed = hold.message_ns * plan.window // plan.binding.slices
            duration = (fixed + size * hold.fs_per_byte // _FS_PER_NS) * plan.binding.slowdown
            passed = max(passed, occupy(hold.clock, due, duration))
            words(hold.counter)[0] += int(size * hold.share + 0.5)
        arrival = passed + send.latency_ns * plan.binding.slowdown * plan.window // plan.binding.slices
        header_at(header_of(plan, number, send.region), 0).note = arrival


@compiled
def _end_round(state: Any, plan: Any, table: Any) -> bool:
    for lane in range(table.lane_count):
        if lane_at(table.lanes, lane).front < state.started:
            return False
    _round_end(state.desk, state.pacing.round)[0] = state.pacing.clock_ns
    state.finished = state.started
    store_release(state.desk, state.finished)
    if state.finished == state.end_slice:
        now = now_ns()
        state.pacing.paced_ns += now - state.pacing.entered_ns
        state.pacing.late_ns += now - state.pacing.clock_ns
        state.pacing.entered_ns = 0
    return True


@compiled
def paced_sweep(state: Any, plan: Any, table: Any) -> bool:
    """Fire the step that is due first, if its time has come."""
    if state.started == state.finished:
        state.pacing.next_ns = 0
        return _start_round(state, plan, table)
    first, first_number, first_lane = _NEVER, 0, 0
    for lane in range(table.lane_count):
        front = _front(state, plan, table, lane)
        for number in range(front, min(state.started, front + plan.lane_window)):
            if number > front and cursors_of(plan, table, number)[lane] == cursors_of(plan, table, number - 1)[lane]:
                continue  # a step is never due for a slice before it is for the one ahead
            due = _due(state, plan, table, number, lane)
            if due < first or (due == first and number < first_number):
                first, first_number, first_lane = due, number, lane
    state.pacing.next_ns, opens = first, first == state.pacing.round_start_ns
    if plan.window > 1 and not _all_open(state, first_number + 1 if opens else state.started) and opens:
        return False
    if first == _NEVER:
        return _end_round(state, plan, table)
    if first > now_ns():
        return False
    cursors = cursors_of(plan, table, first_number)
    step = step_at(table.steps, cursors[first_lane])
    _book(state, plan, table, first_number, step, first)
    fire(state, plan, table, first_number, cursors[first_lane])
    _times_of(plan, table, first_number)[cursors[first_lane]] = first
    cursors[first_lane] += 1
    state.pacing.clock_ns = max(state.pacing.clock_ns, first)
    return True
