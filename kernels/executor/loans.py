"""Lets an array in the shared heap stand in for a slot that would only copy it.

The sender decides alone, and says so in the note beside the slot: zero if it filled the slot, else the
place in the heap. A positive note lends the data for reading. A negative one also asks the reader, whose
fold finishes the chunk, to write the result there, which saves the sender a copy as well.

Where the plan pulls, any flat array can be lent. Its note then has the `_PULLED` bit, its rank and its address.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled
from ringcoll.kernels.executor.pulls import pull
from ringcoll.kernels.executor.records import argument_at, call_at, header_at, header_of, in_heap, operand_at
from ringcoll.kernels.layouts.call import STRIDED_INPUT
from ringcoll.kernels.layouts.table import (
    LENDS_INPUT_FOR_RESULT,
    LENDS_INPUT_IF_APART,
    LENDS_NOTHING,
    LENDS_OUTPUT,
    NO_REGION,
    RECEIVES_IN_PLACE,
)

_PULLED, _ADDRESS_BITS = 1 << 62, 48


@compiled
def _pull_source(state: Any, plan: Any, move: Any, index: int, note: int, count: int) -> None:
    """Into the move's target if that is all there is to do, and otherwise into the slot that the sender left empty."""
    source, target = argument_at(plan.arguments, index), argument_at(plan.arguments, 1).address
    if move.sources + move.targets == 2 and target < STRIDED_INPUT:
        source.address = target
    rank, address = (note ^ _PULLED) >> _ADDRESS_BITS, note & (1 << _ADDRESS_BITS) - 1
    pull(state, rank, source.address, address, count * plan.item_bytes)


@compiled
def _borrow(state: Any, plan: Any, table: Any, number: int, move: Any, count: int) -> int:
    """Point sources at the arrays that stand in for them. Returns how many it also added as targets."""
    added = 0
    for index in range(move.sources):
        lender = operand_at(table.operands, move.first_operand + index).lender
        note = 0 if lender == NO_REGION else header_at(header_of(plan, number, lender), 0).note
        if note >= _PULLED:
            _pull_source(state, plan, move, index, note, count)
        elif note:
            argument_at(plan.arguments, index).address = state.heap + abs(note) - 1
            state.borrowed = 1
        if note < 0:
            argument_at(plan.arguments, move.sources + move.targets + added).address = state.heap - note - 1
            added += 1
    return added


@compiled
def apply_loans(state: Any, plan: Any, table: Any, number: int, move: Any, count: int) -> int:
    """Rewrite a move's arguments. Returns its number of targets, of which the slot is the first."""
    in_place = call_at(state.call, 0).in_place
    if move.loan == RECEIVES_IN_PLACE and in_place and in_heap(state, state.input):
        return 0
    served = _borrow(state, plan, table, number, move, count)
    targets = move.targets + served
    if move.loan in (LENDS_NOTHING, RECEIVES_IN_PLACE):
        return targets
    header = header_at(header_of(plan, number, operand_at(table.operands, move.first_operand + move.sources).lender), 0)
    address = argument_at(plan.arguments, move.sources + 1 if move.loan == LENDS_OUTPUT else 0).address
    can_pull = plan.binding.pulls and plan.outflow.pulls and address >> _ADDRESS_BITS == 0
    if not (in_heap(state, address) or can_pull) or (move.loan == LENDS_INPUT_IF_APART and in_place):
        header.note = 0
        return targets
    header.note = (
        address - state.heap + 1 if in_heap(state, address) else _PULLED | state.rank << _ADDRESS_BITS | address
    )
    if move.loan == LENDS_INPUT_FOR_RESULT and in_place:
        header.note = -header.note
    elif served < state.size - 1:  # or every other rank has the result already
        state.lent = 1
    argument_at(plan.arguments, move.sources).address = argument_at(plan.arguments, move.sources + targets - 1).address
    return targets - 1
