"""One step of one slice: whether it may fire, and firing it."""

from typing import Any

from ringcoll.kernels.codegen.machine import call, compiled, load_acquire, now_ns, store_release, words
from ringcoll.kernels.executor.copies import copy_large
from ringcoll.kernels.executor.loans import apply_loans
from ringcoll.kernels.executor.messages import is_complete, post_receives, post_send
from ringcoll.kernels.executor.records import (
    argument_at,
    event_at,
    extent_at,
    frame_of,
    header_of,
    lane_at,
    move_at,
    operand_at,
    stamp_of,
    step_at,
    transfer_at,
    wait_at,
)
from ringcoll.kernels.layouts.table import FLAG, FRAME, INPUT, LANE, NO_REQUEST

_LARGE_COPY_BYTES = 8 << 10  # from here the C library wins, as it need not fetch the lines that it overwrites


@compiled
def cursors_of(plan: Any, table: Any, number: int) -> Any:
    """The next step of each lane, for the slice with this number."""
    return words(table.cursors + 8 * (number & plan.frame_mask) * table.lane_count)


@compiled
def open_slice(state: Any, plan: Any, table: Any) -> None:
    cursors = cursors_of(plan, table, state.started)
    for lane in range(table.lane_count):
        cursors[lane] = lane_at(table.lanes, lane).first_step
    post_receives(state, plan, table, state.started)
    state.started += 1


@compiled
def is_ready(state: Any, plan: Any, table: Any, number: int, step: Any) -> bool:
    for index in range(step.first_wait, step.end_wait):
        wait = wait_at(table.waits, index)
        if wait.kind == LANE:
            if cursors_of(plan, table, number)[wait.index] <= wait.mark:
                return False
        elif wait.kind != FLAG and not is_complete(state, plan, table, number, wait.mark):  # noqa: SIM114
            return False
        elif load_acquire(header_of(plan, number, wait.index)) != stamp_of(state, number):
            return False
    return True


@compiled
def _elements(state: Any, plan: Any, number: int, move: Any) -> tuple[int, int]:
    """Where this slice starts in a move's chunk, and how many elements it has."""
    extent = extent_at(plan.extents, move.extent)
    start = (number - state.first_slice) * extent.piece
    return start, max(0, min(extent.piece, extent.length - start))


@compiled
def _run_move(state: Any, plan: Any, table: Any, number: int, move: Any) -> None:
    start, count = _elements(state, plan, number, move)
    if count == 0 or move.targets == 0:
        return
    for index in range(move.sources + move.targets):
        operand = operand_at(table.operands, move.first_operand + index)
        if operand.base == FRAME:
            base = frame_of(plan, number)
        else:
            base = (state.input if operand.base == INPUT else state.output) + start * plan.item_bytes
        argument = argument_at(table.arguments, index)
        argument.address = base + words(plan.offsets)[operand.place]
        argument.widening = operand.widening
    targets = apply_loans(state, plan, table, number, move) if plan.lends and state.heap else move.targets
    if targets == 0:
        return
    source, target = argument_at(table.arguments, 0).address, argument_at(table.arguments, 1).address
    size = count * plan.item_bytes << move.widening
    if move.sources > 1 or move.finishes:
        call(plan.fold, (table.arguments, move.sources, targets, count, move.finishes * plan.divisor))
    elif targets > 1 or (size < _LARGE_COPY_BYTES and source != target):
        call(state.copy, (table.arguments, 1, targets, size, 0))
    elif source != target:
        copy_large(state, plan, target, source, size)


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


@compiled
def payload_bytes(state: Any, plan: Any, table: Any, number: int, step: Any) -> int:
    size = 0
    for index in range(step.first_move, step.end_move):
        move = move_at(table.moves, index)
        size += _elements(state, plan, number, move)[1] * plan.item_bytes << move.widening
    return size


@compiled
def fire(state: Any, plan: Any, table: Any, number: int, row: int) -> None:
    step, traced = step_at(table.steps, row), state.event_count < state.event_limit
    if traced:
        event = event_at(state.events, state.event_count)
        event.step, event.slice, event.start_ns = row, number - state.first_slice, now_ns()
    if step.relays:
        _send(state, plan, table, number, step)
    for index in range(step.first_move, step.end_move):
        _run_move(state, plan, table, number, move_at(table.moves, index))
    if step.first_send < step.end_send:
        if not step.relays:
            _send(state, plan, table, number, step)
        size = payload_bytes(state, plan, table, number, step)
        for index in range(step.first_send, step.end_send):
            words(state.bytes_to)[transfer_at(table.sends, index).peer] += size
    if traced:
        event_at(state.events, state.event_count).end_ns = now_ns()
        state.event_count += 1
