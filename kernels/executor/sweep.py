"""Runs any step table over all slices of a buffer."""

from typing import Any

from ringcoll.kernels.codegen.machine import inlined
from ringcoll.kernels.executor.desks import all_finished, finish_slice
from ringcoll.kernels.executor.messages import is_complete, request_of
from ringcoll.kernels.executor.records import lane_at, step_at
from ringcoll.kernels.executor.steps import cursors_of, fire, is_ready, open_slice


@inlined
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


@inlined
def _is_over(state: Any, plan: Any, table: Any, number: int) -> bool:
    cursors = cursors_of(plan, table, number)
    for lane in range(table.lane_count):
        if cursors[lane] < lane_at(table.lanes, lane).end_step:
            return False
    for request in range(table.receive_count, table.request_count):
        if not is_complete(state, request_of(plan, table, number, request)):
            return False
    return True


@inlined
def sweep(state: Any, plan: Any, table: Any) -> bool:
    """Do some work, on the oldest slice that has any, as its data is the likeliest to be in cache."""
    end = min(state.end_slice, state.finished + plan.binding.window)
    while state.started < end and all_finished(
        state, state.started - plan.binding.pool.frame_mask
    ):  # its frame is free
        open_slice(state, plan, table)
    moved = False
    for number in range(state.finished, state.started):
        if _advance(state, plan, table, number):
            moved = True
            break
    while state.finished < state.started and _is_over(state, plan, table, state.finished):
        finish_slice(state)
        moved = True
    return moved
