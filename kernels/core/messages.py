"""The messages that a step table sends to other hosts, each of which is one region of a frame."""

from ringcoll.kernels.core.frames import frame_index, header_of, stamp_of
from ringcoll.kernels.dialect.builtins import address_of
from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.machine import remainder
from ringcoll.kernels.layouts.plan import Plan
from ringcoll.kernels.layouts.shared import CONTROL_TAG, HISTORY
from ringcoll.kernels.layouts.state import State
from ringcoll.kernels.layouts.table import Table, Transfer
from ringcoll.kernels.layouts.transport import Request
from ringcoll.kernels.transport import receive, send

_RUN_AHEAD = HISTORY // 4


@compiled
def tag_of(state: State, turn: int) -> int:
    """It depends on the calls so far, so ranks that disagree almost never match and truncate."""
    return remainder((state.chain >> 8 & 0xFFFFFFFF) + turn, CONTROL_TAG)


@compiled
def must_wait(plan: Plan, number: int) -> bool:
    """A rank that may leave early sends every so many slices synchronously, so it cannot outrun its history."""
    return plan.leaves_early and number & (_RUN_AHEAD - 1) == 0 and number != 0


@compiled
def request_of(plan: Plan, table: Table, number: int, request: int) -> Request:
    return plan.requests[frame_index(plan, number) * table.request_count + request]


@compiled
def post_receives(state: State, plan: Plan, table: Table, number: int) -> None:
    for each in table.receives:
        room, size = address_of(header_of(plan, number, each.region)), plan.regions[each.region].size
        tag = tag_of(state, frame_index(plan, number) * table.tag_count + each.tag)
        receive(state.transport, room, size, each.peer, tag, request_of(plan, table, number, each.request))


@compiled
def post_send(state: State, plan: Plan, table: Table, number: int, each: Transfer) -> None:
    header, size = header_of(plan, number, each.region), plan.regions[each.region].size
    header.stamp = stamp_of(state, number)
    tag = tag_of(state, frame_index(plan, number) * table.tag_count + each.tag)
    request = request_of(plan, table, number, each.request)
    send(state.transport, address_of(header), size, each.peer, tag, request, must_wait(plan, number))
