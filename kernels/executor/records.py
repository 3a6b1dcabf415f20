"""Compiled views of the records in `layouts/`: `step_at(address, index)` and so on."""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, rows
from ringcoll.kernels.layouts.plan import Extent, Plan, Region
from ringcoll.kernels.layouts.shared import Entry, Header
from ringcoll.kernels.layouts.state import Argument, Event, Memo, Method, Request, State
from ringcoll.kernels.layouts.table import Hold, Lane, Move, Operand, StepRow, Table, Transfer, Wait

argument_at = rows(Argument)
entry_at = rows(Entry)
event_at = rows(Event)
extent_at = rows(Extent)
header_at = rows(Header)
hold_at = rows(Hold)
lane_at = rows(Lane)
memo_at = rows(Memo)
method_at = rows(Method)
move_at = rows(Move)
operand_at = rows(Operand)
plan_at = rows(Plan)
region_at = rows(Region)
request_at = rows(Request)
state_at = rows(State)
step_at = rows(StepRow)
table_at = rows(Table)
transfer_at = rows(Transfer)
wait_at = rows(Wait)


@compiled
def frame_of(plan: Any, number: int) -> int:
    """The address of the staging memory of the slice with this number."""
    return plan.frames + (number & plan.frame_mask) * plan.frame_bytes


@compiled
def header_of(plan: Any, number: int, region: int) -> int:
    return frame_of(plan, number) + region_at(plan.regions, region).offset


@compiled
def stamp_of(state: Any, number: int) -> int:
    return state.chain ^ number


@compiled
def is_in_place(state: Any, plan: Any) -> bool:
    return state.output - state.input == plan.alias_offset
