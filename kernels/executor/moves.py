"""One move of one slice: finds its operands, and folds or copies them.

An array with gaps has no address for a run of elements. It gets a made-up one, above all real ones, and a move
that meets such an address goes part by part through a small flat buffer.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import call, compiled, inlined, quotient, words
from ringcoll.kernels.executor.copies import LARGE_COPY_BYTES, copy_bytes
from ringcoll.kernels.executor.loans import apply_loans
from ringcoll.kernels.executor.located import fold_located
from ringcoll.kernels.executor.outflow import LEAST_STREAMED_BYTES, fill_slot
from ringcoll.kernels.executor.records import argument_at, call_at, extent_at, frame_of, operand_at
from ringcoll.kernels.executor.strided import copy_strided
from ringcoll.kernels.layouts.call import STRIDED_INPUT, STRIDED_OUTPUT
from ringcoll.kernels.layouts.state import BOUNCE_BYTES
from ringcoll.kernels.layouts.table import FRAME, INPUT


@compiled
def elements_of(state: Any, plan: Any, number: int, move: Any) -> tuple[int, int]:
    """Where this slice starts in a move's chunk, and how many elements it has."""
    extent = extent_at(plan.extents, move.extent)
    start = (number - state.first_slice) * extent.piece
    return start, max(0, min(extent.piece, extent.length - start))


@inlined
def _apply(state: Any, plan: Any, move: Any, arguments: int, targets: int, count: int, is_result: bool) -> None:
    source, target = argument_at(arguments, 0).address, argument_at(arguments, 1).address
    size = count * plan.item_bytes << move.widening
    if move.sources > 1 or move.finishes:
        if plan.located:
            fold_located(plan, arguments, move.sources, targets, count)
        else:
            call(plan.fold, (arguments, move.sources, targets, count, move.finishes * plan.divisor))
    elif targets > 1 or (size < LARGE_COPY_BYTES and source != target):
        call(state.copy, (arguments, 1, targets, size, 0))
    elif source != target:
        copy_bytes(state, target, source, size, is_result)


@compiled
def _exchange(state: Any, address: int, flat: int, size: int, to_flat: bool) -> None:
    own = call_at(state.call, 0)
    side, base = (own.output, STRIDED_OUTPUT) if address >= STRIDED_OUTPUT else (own.input, STRIDED_INPUT)
    copy_strided(side.strides, side.address, address - base, flat, size, to_flat)


@compiled
def _apply_strided(state: Any, plan: Any, move: Any, targets: int, count: int) -> None:
    """A move has one source in the input at most, as no rank's input counts twice."""
    operands, given = move.sources + targets, plan.arguments
    source, target = argument_at(given, 0).address, argument_at(given, 1).address
    if operands == 2 and not move.finishes and (source == target or min(source, target) < STRIDED_INPUT):
        if source != target:
            _exchange(state, max(source, target), min(source, target), count * plan.item_bytes, source > target)
        return
    flat, most = given + 16 * operands, quotient(BOUNCE_BYTES, plan.item_bytes)
    for start in range(0, count, most):
        offset, size = start * plan.item_bytes, min(most, count - start) * plan.item_bytes
        for index in range(operands):
            argument, part = argument_at(given, index), argument_at(flat, index)
            part.address, part.widening = argument.address + (offset << argument.widening), argument.widening
            if argument.address >= STRIDED_INPUT:
                if index < move.sources:
                    _exchange(state, part.address, state.bounce, size, True)
                part.address = state.bounce
        _apply(state, plan, move, flat, targets, min(most, count - start), False)
        for index in range(move.sources, operands):
            if argument_at(given, index).address >= STRIDED_INPUT:
                _exchange(state, argument_at(given, index).address + offset, state.bounce, size, False)


@inlined
def _fills_slot(table: Any, move: Any) -> bool:
    return move.sources == 1 and not move.finishes and operand_at(table.operands, move.first_operand + 1).base == FRAME


@compiled
def _stage(state: Any, plan: Any, move: Any, size: int) -> None:
    """A copy whose first target is a slot."""
    source = argument_at(plan.arguments, 0).address
    for index in range(1, 1 + move.targets):
        target = argument_at(plan.arguments, index).address
        if target != source and index == 1:
            fill_slot(state, plan, target, source, size)
        elif target != source:
            copy_bytes(state, target, source, size, True)


@inlined
def run_move(state: Any, plan: Any, table: Any, number: int, move: Any) -> None:
    start, count = elements_of(state, plan, number, move)
    if count == 0 or move.targets == 0:
        return
    highest, is_result = 0, False
    for index in range(move.sources + move.targets):
        operand = operand_at(table.operands, move.first_operand + index)
        is_result = operand.base != FRAME
        if is_result:
            base = (state.input if operand.base == INPUT else state.output) + start * plan.item_bytes
        else:
            base = frame_of(plan.binding.pool, number)
        argument = argument_at(plan.arguments, index)
        argument.address, argument.widening = base + words(plan.offsets)[operand.place], operand.widening
        highest = max(highest, base)
    lends = plan.binding.lends and (state.heap or plan.binding.pulls)
    targets = apply_loans(state, plan, table, number, move, count) if lends else move.targets
    if targets and highest >= STRIDED_INPUT:
        _apply_strided(state, plan, move, targets, count)
    elif targets == move.targets and count * plan.item_bytes >= LEAST_STREAMED_BYTES and _fills_slot(table, move):
        _stage(state, plan, move, count * plan.item_bytes << move.widening)
    elif targets:
        _apply(state, plan, move, plan.arguments, targets, count, is_result)
