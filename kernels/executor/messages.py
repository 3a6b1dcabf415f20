"""MPI point-to-point, from compiled code. MPI sees only ringcoll's own memory, never the user's arrays."""

from typing import Any

from ringcoll.kernels.codegen.machine import C_INT, address_of, call, compiled, load_acquire, remainder, words
from ringcoll.kernels.executor.records import frame_index, header_of, region_at, request_at, stamp_of, transfer_at
from ringcoll.kernels.layouts.plan import CARRIED, LOST
from ringcoll.kernels.layouts.shared import CONTROL_TAG, HISTORY

# A rank that may leave early makes every so many slices synchronous, so it cannot outrun its history.
_RUN_AHEAD = HISTORY // 4
_STATUS_OFFSET = 8


@compiled
def post(state: Any, function: int, address: int, size: int, peer: int, turn: int, request: Any) -> None:
    """The tag depends on the calls so far, so ranks that disagree almost never match and truncate."""
    mpi, tag = state.mpi, remainder((state.chain >> 8 & C_INT) + turn, CONTROL_TAG)
    error = call(function, (address, size, mpi.byte_type, peer, tag, mpi.comm, address_of(request)))
    request.pending = 1
    if error:
        mpi.error = error


@compiled
def sender(state: Any, plan: Any, number: int) -> int:
    """The function with which to send this slice."""
    return state.mpi.issend if plan.leaves_early and number & (_RUN_AHEAD - 1) == 0 and number else state.mpi.isend


@compiled
def request_of(plan: Any, table: Any, number: int, request: int) -> Any:
    return request_at(plan.requests, frame_index(plan, number) * table.request_count + request)


@compiled
def _post_region(state: Any, plan: Any, table: Any, number: int, transfer: Any, function: int) -> None:
    address, size = header_of(plan, number, transfer.region), region_at(plan.regions, transfer.region).size
    turn = frame_index(plan, number) * table.tag_count + transfer.tag
    post(state, function, address, size, transfer.peer, turn, request_of(plan, table, number, transfer.request))


@compiled
def post_receives(state: Any, plan: Any, table: Any, number: int) -> None:
    for index in range(table.receive_count):
        _post_region(state, plan, table, number, transfer_at(table.receives, index), state.mpi.irecv)


@compiled
def post_send(state: Any, plan: Any, table: Any, number: int, transfer: Any) -> None:
    words(header_of(plan, number, transfer.region))[0] = stamp_of(state, number)
    _post_region(state, plan, table, number, transfer, sender(state, plan, number))


@compiled
def is_complete(state: Any, request: Any) -> bool:
    mpi = state.mpi
    if request.pending and not mpi.error:
        mpi.error = call(mpi.test, (address_of(request), mpi.flag, mpi.flag + _STATUS_OFFSET))
        if words(mpi.flag)[0] & C_INT and not mpi.error:
            request.pending = 0
    return not request.pending


@compiled
def has_notice(state: Any) -> bool:
    """Whether a control message waits. Asking also lets MPI progress, the user's messages included."""
    mpi = state.mpi
    error = call(mpi.iprobe, (mpi.probe_source, mpi.probe_tag, mpi.comm, mpi.flag, mpi.flag + _STATUS_OFFSET))
    return error != 0 or words(mpi.flag)[0] & C_INT != 0


def poll_request(request: int, flag: int, status: int) -> int:
    """Stands in for MPI_Test where Python threads carry the messages. They write the outcome in the handle."""
    words(flag)[0] = load_acquire(request) == CARRIED
    return load_acquire(request) == LOST


def probe_nothing(source: int, tag: int, comm: int, flag: int, status: int) -> int:
    """And this for MPI_Iprobe. Their notices are looked for only when a call stalls."""
    words(flag)[0] = 0
    return 0
