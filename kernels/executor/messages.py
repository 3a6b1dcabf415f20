"""MPI point-to-point, from compiled code. MPI sees only staging memory, never the user's arrays."""

from typing import Any

from ringcoll.kernels.codegen.machine import C_INT, call, compiled, words
from ringcoll.kernels.executor.records import header_of, region_at, request_at, stamp_of, transfer_at
from ringcoll.kernels.layouts.shared import CONTROL_TAG, FIRST_DATA_TAG, HISTORY

# A rank that only sends makes every so many slices synchronous, so it cannot outrun its history.
_RUN_AHEAD = HISTORY // 4
_STATUS_OFFSET = 8


@compiled
def _request_address(plan: Any, table: Any, number: int, request: int) -> int:
    return table.requests + 16 * ((number & plan.frame_mask) * table.request_count + request)


@compiled
def _post(state: Any, plan: Any, table: Any, number: int, transfer: Any, function: int) -> None:
    # The tag depends on the calls so far, so ranks that disagree almost never match and truncate.
    index = (state.chain >> 8) + (number & plan.frame_mask) * table.tag_count + transfer.tag
    tag = FIRST_DATA_TAG + index % state.tag_limit
    address, size = header_of(plan, number, transfer.region), region_at(plan.regions, transfer.region).size
    request = _request_address(plan, table, number, transfer.request)
    error = call(function, (address, size, state.byte_type, transfer.peer, tag, state.comm, request))
    request_at(request, 0).pending = 1
    if error:
        state.mpi_error = error


@compiled
def post_receives(state: Any, plan: Any, table: Any, number: int) -> None:
    for index in range(table.receive_count):
        _post(state, plan, table, number, transfer_at(table.receives, index), state.irecv)


@compiled
def post_send(state: Any, plan: Any, table: Any, number: int, transfer: Any) -> None:
    words(header_of(plan, number, transfer.region))[0] = stamp_of(state, number)
    synchronous = table.sends_only and number % _RUN_AHEAD == _RUN_AHEAD - 1
    _post(state, plan, table, number, transfer, state.issend if synchronous else state.isend)


@compiled
def is_complete(state: Any, plan: Any, table: Any, number: int, request: int) -> bool:
    address = _request_address(plan, table, number, request)
    record = request_at(address, 0)
    if record.pending and not state.mpi_error:
        state.mpi_error = call(state.test, (address, state.flag, state.flag + _STATUS_OFFSET))
        if words(state.flag)[0] & C_INT and not state.mpi_error:
            record.pending = 0
    return not record.pending


@compiled
def has_notice(state: Any) -> bool:
    """Whether a control message waits. Asking also lets MPI progress, the user's messages included."""
    status = state.flag + _STATUS_OFFSET
    error = call(state.iprobe, (state.any_source, CONTROL_TAG, state.comm, state.flag, status))
    return error != 0 or words(state.flag)[0] & C_INT != 0
