"""Compiled views of the records in `layout.py`: `step_at(address, index)` and so on."""

from typing import Any

from ringcoll.kernels import layout
from ringcoll.kernels.machine import compiled, rows

argument_at = rows(layout.Argument)
entry_at = rows(layout.Entry)
event_at = rows(layout.Event)
extent_at = rows(layout.Extent)
header_at = rows(layout.Header)
hold_at = rows(layout.Hold)
lane_at = rows(layout.Lane)
memo_at = rows(layout.Memo)
method_at = rows(layout.Method)
move_at = rows(layout.Move)
operand_at = rows(layout.Operand)
plan_at = rows(layout.Plan)
region_at = rows(layout.Region)
request_at = rows(layout.Request)
state_at = rows(layout.State)
step_at = rows(layout.Step)
table_at = rows(layout.Table)
transfer_at = rows(layout.Transfer)
wait_at = rows(layout.Wait)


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
