"""Lets a user's array stand in for a slot that would only copy it.

The sender decides alone, and says so in the header beside the slot. It can lend an array in its shared heap, and where
the plan pulls, any array without gaps. If the reader's reduction finishes the chunk, the sender may also have it write
the result back, which saves a second copy.
"""

from ringcoll.kernels.core.frames import header_of, in_heap
from ringcoll.kernels.dialect.builtins import assign, clear
from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.types import Address
from ringcoll.kernels.layouts.plan import Plan
from ringcoll.kernels.layouts.shared import Header, Loan
from ringcoll.kernels.layouts.state import State
from ringcoll.kernels.layouts.table import NO_REGION, Lends, Move, Table
from ringcoll.kernels.memory import pull


@compiled
def _pull_source(state: State, plan: Plan, move: Move, index: int, header: Header, count: int) -> None:
    """Into the move's target if that is all there is to do, and otherwise into the slot that the sender left empty."""
    source, target = plan.arguments[index], plan.arguments[1].address
    if move.sources + move.targets == 2 and target:
        source.address = target
    pull(state.copier, header.lender, source.address, Address(header.place), count * plan.item_bytes)


@compiled
def _borrow(state: State, plan: Plan, table: Table, number: int, move: Move, count: int, targets: int) -> int:
    """Point sources at the arrays that stand in for them. Returns how many it also added as targets."""
    added = 0
    for index in range(move.sources):
        lender = table.operands[move.first_operand + index].lender
        if lender == NO_REGION or header_of(plan, number, lender).loan == Loan.NONE:
            continue
        header, state.has_borrowed = header_of(plan, number, lender), True
        if header.loan == Loan.PULL:
            _pull_source(state, plan, move, index, header, count)
            continue
        assert state.heaps[header.lender] and header.place >= 0
        address = plan.arguments[index].address = state.heaps[header.lender] + header.place
        if header.loan == Loan.HEAP_FOR_RESULT:
            target = plan.arguments[move.sources + targets + added]
            clear(target)
            target.address, added = address, added + 1
    return added


@compiled
def apply_loans(state: State, plan: Plan, table: Table, number: int, move: Move, count: int, targets: int) -> int:
    """Rewrite a move's arguments. Returns its number of targets, of which the slot is the first."""
    call, arguments = state.call, plan.arguments
    is_shared = not call.input.layout and in_heap(state, call.input.address)
    if move.loan == Lends.RECEIVES_IN_PLACE and call.in_place and is_shared:
        return 0
    served = _borrow(state, plan, table, number, move, count, targets)
    targets += served
    if move.loan in (Lends.NOTHING, Lends.RECEIVES_IN_PLACE):
        return targets
    header = header_of(plan, number, table.operands[move.first_operand + move.sources].lender)
    address = arguments[move.sources + 1 if move.loan == Lends.OUTPUT else 0].address
    can_pull = plan.binding.pulls and state.offers_pulls
    if (
        not address
        or not (in_heap(state, address) or can_pull)
        or (move.loan == Lends.INPUT_IF_APART and call.in_place)
    ):
        header.loan = Loan.NONE
        return targets
    header.lender = state.rank
    if in_heap(state, address):
        is_for_result = move.loan == Lends.INPUT_FOR_RESULT and call.in_place
        header.loan, header.place = Loan.HEAP_FOR_RESULT if is_for_result else Loan.HEAP, address - state.heap
    else:
        header.loan, header.place = Loan.PULL, int(address)
    if header.loan != Loan.HEAP_FOR_RESULT and served < state.size - 1:  # or every other rank has the result already
        state.has_lent = True
    assign(arguments[move.sources], arguments[move.sources + targets - 1])
    return targets - 1
