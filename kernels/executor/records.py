"""Compiled views of the records in `layouts/`: `step_at(address, index)` and so on."""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, rows
from ringcoll.kernels.layouts import call, plan, shared, state, table

argument_at = rows(plan.Argument)
axis_at = rows(call.Axis)
call_at = rows(call.Call)
chunk_at = rows(table.Chunk)
courier_at = rows(plan.Courier)
element_at = rows(call.Element)
entry_at = rows(shared.Entry)
event_at = rows(state.Event)
extent_at = rows(plan.Extent)
header_at = rows(shared.Header)
hold_at = rows(table.Hold)
host_at = rows(table.HostRow)
lane_at = rows(table.Lane)
located_at = rows(plan.Located)
move_at = rows(table.Move)
operand_at = rows(table.Operand)
parcel_at = rows(shared.Parcel)
plan_at = rows(plan.Plan)
region_at = rows(plan.RegionRow)
request_at = rows(plan.Request)
ring_at = rows(shared.Ring)
run_at = rows(call.Run)
slot_at = rows(table.SlotRow)
state_at = rows(state.State)
step_at = rows(table.StepRow)
stream_at = rows(plan.Stream)
strides_at = rows(call.Strides)
table_at = rows(table.Table)
transfer_at = rows(table.Transfer)
wait_at = rows(table.Wait)


@compiled
def frame_of(pool: Any, number: int) -> int:
    """The address of the staging memory of the slice with this number."""
    return pool.frames + (number & pool.frame_mask) * pool.frame_bytes


@compiled
def frame_index(plan: Any, number: int) -> int:
    return number & plan.binding.pool.frame_mask


@compiled
def header_of(plan: Any, number: int, region: int) -> int:
    return frame_of(plan.binding.pool, number) + region_at(plan.regions, region).offset


@compiled
def stamp_of(state: Any, number: int) -> int:
    return state.chain ^ number


@compiled
def in_heap(state: Any, address: int) -> bool:
    return 0 <= address - state.heap < state.heap_bytes
