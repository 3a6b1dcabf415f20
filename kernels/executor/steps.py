"""One step of one slice: whether it may fire, and firing it."""

from typing import Any

from ringcoll.kernels.codegen.machine import (
    compiled,
    inlined,
    load_acquire,
    now_ns,
    prefetch_to_write,
    store_release,
    words,
)
from ringcoll.kernels.executor.messages import is_complete, post_receives, post_send, request_of
from ringcoll.kernels.executor.moves import elements_of, run_move
from ringcoll.kernels.executor.records import (
    event_at,
    frame_index,
    header_of,
    lane_at,
    move_at,
    stamp_of,
    step_at,
    transfer_at,
    wait_at,
)
from ringcoll.kernels.layouts.table import FLAG, LANE, NO_REQUEST


@compiled
def cursors_of(plan: Any, table: Any, number: int) -> Any:
    """The next step of each lane, for the slice with this number."""
    return words(plan.cursors + 8 * frame_index(plan, number) * table.lane_count)


@inlined
def open_slice(state: Any, plan: Any, table: Any) -> None:
    cursors = cursors_of(plan, table, state.started)
    for lane in range(table.lane_count):
        cursors[lane] = lane_at(table.lanes, lane).first_step
    post_receives(state, plan, table, state.started)
    state.started += 1


@inlined
def is_ready(state: Any, plan: Any, table: Any, number: int, step: Any) -> bool:
    for index in range(step.first_wait, step.end_wait):
        wait = wait_at(table.waits, index)
        if wait.kind == LANE:
            if cursors_of(plan, table, number)[wait.index] <= wait.mark:
                return False
        elif wait.kind != FLAG and not is_complete(state, request_of(plan, table, number, wait.mark)):  # noqa: SIM114
            return False
        elif load_acquire(header_of(plan, number, wait.index)) != stamp_of(state, number):
            return False
    return True


@compiled
def _send(state: Any, plan: Any, table: Any, number: int, step: Any) -> None:
    flagged = -1
    for index in range(step.first_send, step.end_send):
        send = transfer_at(table.sends, index)
        if send.request != NO_REQUEST:
            post_send(state, plan, table, number, send)
        elif send.region != flagged:
            flagged = send.region
            store_release(header_of(plan, number, flagged), stamp_of(state, number))
            prefetch_to_write(header_of(plan, number + 1, flagged))  # so that the next flag need not wait for its line


@compiled
def payload_bytes(state: Any, plan: Any, table: Any, number: int, step: Any) -> int:
    size = 0
    for index in range(step.first_move, step.end_move):
        move = move_at(table.moves, index)
        size += elements_of(state, plan, number, move)[1] * plan.item_bytes << move.widening
    return size


@inlined
def fire(state: Any, plan: Any, table: Any, number: int, row: int) -> None:
    step, traced = step_at(table.steps, row), state.event_count < state.event_limit
    if traced:
        event = event_at(state.events, state.event_count)
        event.step, event.slice, event.start_ns = row, number - state.first_slice, now_ns()
    if step.relays:
        _send(state, plan, table, number, step)
    for index in range(step.first_move, step.end_move):
        run_move(state, plan, table, number, move_at(table.moves, index))
    if step.first_send < step.end_send:
        if not step.relays:
            _send(state, plan, table, number, step)
        size = payload_bytes(state, plan, table, number, step)
        for index in range(step.first_send, step.end_send):
            words(state.bytes_to)[transfer_at(table.sends, index).peer] += size
    if traced:
        event_at(state.events, state.event_count).end_ns = now_ns()
        state.event_count += 1
