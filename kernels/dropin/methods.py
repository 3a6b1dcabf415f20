"""Sends each call of an mpi4py collective to ringcoll or to MPI, and counts it.

All ranks must choose alike without talking. So the choice rests only on what MPI requires to be equal on all of
them: the method, a reduction's operation and datatype, and the calls that the communicator has had.
"""

import ctypes
from typing import Any

from ringcoll.kernels.codegen.machine import compiled, now_ns, rows, stack_words, words
from ringcoll.kernels.dropin.calls import RAISED, read_call
from ringcoll.kernels.dropin.forms import (
    datatype_at,
    datatype_of,
    dropin,
    fields_of,
    handle_of,
    is_in_place,
    member_at,
    read_memory,
)
from ringcoll.kernels.dropin.requests import start_request
from ringcoll.kernels.executor.records import state_at
from ringcoll.kernels.layouts.call import (
    ALL_TO_ALL,
    BROADCAST,
    GATHER,
    RAGGED,
    REDUCE,
    REDUCE_SCATTER,
    SCATTER,
)
from ringcoll.kernels.layouts.dropin import (
    ACCELERATED,
    MPI_OP,
    MPI_ROOT,
    NO_GAIN,
    NO_THREAD,
    NONBLOCKING,
    PARAMETERS,
    REASONS,
    RECVBUF,
    RECVCOUNTS,
    SENDBUF,
    UNSUPPORTED,
    VECTOR,
    WRONG,
    YOUNG,
)
from ringcoll.kernels.layouts.python import NEW_BYTES, NEW_BYTES_LIST, View
from ringcoll.kernels.layouts.shared import OPEN
from ringcoll.kernels.python.entries import may_start
from ringcoll.kernels.python.jobs import new_job, release_job
from ringcoll.kernels.python.objects import (
    as_word,
    bind_arguments,
    bytes_data,
    bytes_size,
    call_objects,
    call_on,
    call_word,
    clear_error,
    drop,
    error_occurred,
    find,
    is_given,
    is_instance,
    job_at,
    kept,
    list_item,
    meaning_at,
    method_at,
    raise_error,
    take_error,
    taken_word,
    tally_at,
)
from ringcoll.kernels.python.queue import COMPLETES, DEFERS, run_now
from ringcoll.kernels.python.views import only_peer, release_view

_PLACES, _REASONS, _VIEW_WORDS = len(PARAMETERS), len(REASONS), ctypes.sizeof(View) // 8
_BAD_ROOT = RAISED - 1
view_at = rows(View)


@compiled
def _member_of(comm: int) -> int:
    """Zero if the drop-in leaves this communicator alone."""
    own = dropin()
    address = find(own.members, handle_of(comm))
    if not address and own.serves_all:
        address = taken_word(call_objects(own.enrol, comm, 0))
        clear_error()
    return address if address and member_at(address, 0).spared != comm else 0


@compiled
def _count(member: Any, method: Any, reason: int, size: int) -> Any:
    tally = tally_at(member.tallies, method.number * _REASONS + reason)
    tally.calls += 1
    tally.size += size
    return tally


@compiled
def _start_clock() -> int:
    return now_ns() if dropin().is_timed else 0


@compiled
def _stop_clock(tally: Any, start: int) -> None:
    if start:
        tally.time_ns += now_ns() - start


@compiled
def _leave_to_mpi(member: Any, method: Any, reason: int, comm: int, vector: int, count: int, names: int) -> int:
    own, size = dropin(), 0
    for index in range(min(count, 2) if own.is_timed and method.kind >= 0 else 0):
        size = max(size, taken_word(call_objects(own.size_of, words(vector)[index], 0)))
        clear_error()
    tally, start = _count(member, method, reason, size), _start_clock()
    result = call_on(method.function, comm, vector, count, names)
    _stop_clock(tally, start)
    if not result and reason == YOUNG and not method.variant & NONBLOCKING:
        error = take_error()
        member.youth += taken_word(call_objects(own.is_local_error, error, 0))  # the other ranks count no such call
        return raise_error(error)
    return result


@compiled
def _come_of_age(member: Any, comm: int, is_inexact: bool) -> int:
    """Set a communicator up, unless it is too young for that to pay. Returns a reason, ACCELERATED or RAISED."""
    if member.youth > 0 and not is_inexact:
        member.youth -= 1
        return YOUNG
    outcome = call_objects(dropin().set_up, member.owner, comm)
    drop(outcome)
    return ACCELERATED if outcome else RAISED


@compiled
def _judge_young_reduction(member: Any, comm: int, form: int, operation: int) -> int:
    view = view_at(stack_words(_VIEW_WORDS), 0)
    buffer, _, _, given = fields_of(form, False)
    address = datatype_of(given) if given else read_memory(view, buffer, 0, False)
    release_view(view)
    if not address:
        return WRONG
    if not datatype_at(address, 0).operations >> operation & 1:
        return UNSUPPORTED
    return _come_of_age(member, comm, datatype_at(address, 0).is_inexact != 0)


@compiled
def _judge(member: Any, method: Any, comm: int, values: Any) -> tuple[int, int, int]:
    """All that can be decided before the buffers are read. Returns that, the operation and the root."""
    operation, root = 0, as_word(values[MPI_ROOT]) if values[MPI_ROOT] else 0
    if root == -1 and error_occurred():
        clear_error()
        return WRONG, 0, 0
    if values[MPI_OP]:
        if not is_instance(values[MPI_OP], dropin().op_type):
            return WRONG, 0, 0
        known = find(dropin().operations, handle_of(values[MPI_OP]))
        if not known:
            return UNSUPPORTED, 0, 0
        operation = meaning_at(known, 0).value
    outcome = ACCELERATED
    if not 0 <= root < member.size:
        outcome = _BAD_ROOT
    elif method.variant & NONBLOCKING:
        outcome = YOUNG if not member.state else ACCELERATED if member.has_requests else NO_THREAD
    elif not member.state and method.kind <= REDUCE_SCATTER:
        form = values[SENDBUF if method.kind == REDUCE and member.rank != root else RECVBUF]
        outcome = _judge_young_reduction(member, comm, form, operation)
    elif not member.state:
        outcome = _come_of_age(member, comm, False)
    return outcome, operation, root


def buffer_method(record: int, comm: int, vector: int, count: int, names: int) -> int:
    method, address, values = method_at(record, 0), _member_of(comm), stack_words(_PLACES)
    if not address:
        return call_on(method.function, comm, vector, count, names)
    member, operation, root = member_at(address, 0), 0, 0
    outcome = member.reason or method.reason or (0 if bind_arguments(method, vector, count, names, values) else WRONG)
    if not outcome:
        outcome, operation, root = _judge(member, method, comm, words(values))
    if outcome == _BAD_ROOT:
        return call_word(dropin().refuse_root, root, comm)
    if not outcome and method.kind == REDUCE_SCATTER and method.variant & VECTOR:
        if not (
            is_given(words(values)[RECVCOUNTS]) or is_in_place(words(values)[SENDBUF]) or method.variant & NONBLOCKING
        ):
            return call_on(method.helper, comm, vector, count, names)  # which finds the counts, and calls again
        outcome = ACCELERATED if is_given(words(values)[RECVCOUNTS]) else UNSUPPORTED
    if outcome:
        return 0 if outcome == RAISED else _leave_to_mpi(member, method, outcome, comm, vector, count, names)
    state, start = state_at(member.state, 0), _start_clock()
    address = new_job(state, method.kind)
    if not address:
        return 0
    job, is_blocking = job_at(address, 0), not method.variant & NONBLOCKING
    job.values, job.method, job.call.operation, job.call.root = values, record, operation, root
    outcome = read_call(state, job, method.variant & ~NONBLOCKING)
    if outcome or not may_start(state, job, is_blocking):
        release_job(state, job)
        return _leave_to_mpi(member, method, outcome, comm, vector, count, names) if outcome > 0 else 0
    tally = _count(member, method, ACCELERATED, max(job.call.input.size, job.call.output.size))
    owner = kept(member.owner)  # a signal's handler may free the communicator
    result = run_now(state, job, COMPLETES) if is_blocking else start_request(state, job, owner)
    _stop_clock(tally, start)
    drop(owner)
    return result


@compiled
def _exchange_objects(member: Any, method: Any, comm: int, vector: int, count: int, names: int) -> int:
    """The call may take several exchanges, and then MPI's turn. A signal's exception waits for the last of them."""
    start, before, owner = _start_clock(), member.moved_bytes, kept(member.owner)
    result, queue = call_on(method.helper, owner, vector, count, names), state_at(member.state, 0).queue
    raised, queue.deferred = queue.deferred, 0
    if result == dropin().use_mpi:
        drop(result)
        result = _leave_to_mpi(member, method, NO_GAIN, comm, vector, count, names)
    else:
        _stop_clock(_count(member, method, ACCELERATED, member.moved_bytes - before), start)
    drop(owner)
    if raised:
        drop(result or take_error())
    return raise_error(raised) if raised else result


def object_method(record: int, comm: int, vector: int, count: int, names: int) -> int:
    """The helper takes the member's Python side in place of the communicator, and calls `exchange`."""
    method, address = method_at(record, 0), _member_of(comm)
    if not address:
        return call_on(method.function, comm, vector, count, names)
    member = member_at(address, 0)
    outcome = member.reason or (ACCELERATED if member.state else _come_of_age(member, comm, False))
    if outcome == RAISED:
        return 0
    if not outcome and member.has_objects and bind_arguments(method, vector, count, names, stack_words(_PLACES)):
        return _exchange_objects(member, method, comm, vector, count, names)
    return _leave_to_mpi(member, method, outcome or NO_GAIN, comm, vector, count, names)


def exchange(record: int, owner: int, vector: int, count: int, names: int) -> int:
    """Takes a member's address, a root, and bytes to send: a list of them if each rank gets its own, or None.

    Returns what arrives: the root's bytes, a list of every rank's, or None.
    """
    member, kind, payload = member_at(as_word(words(vector)[0]), 0), method_at(record, 0).kind, words(vector)[2]
    state, size = state_at(member.state, 0), member.size
    address = new_job(state, kind)
    if not address:
        return 0
    job = job_at(address, 0)
    call, job.held = job.call, kept(payload)
    call.root, call.lengths, call.runs_ahead, call.claims = as_word(words(vector)[1]), RAGGED, 1, OPEN
    only_peer(call.input, size, -1, 0)
    only_peer(call.output, size, -1, 0)
    for peer in range(size if is_given(payload) else 0):
        block = list_item(payload, peer) if kind == SCATTER or kind == ALL_TO_ALL else payload
        if not bytes_data(block):
            release_job(state, job)
            return 0
        if peer == call.root if kind == GATHER else peer != call.root or kind != BROADCAST:
            words(call.input.counts)[peer], words(call.input.starts)[peer] = bytes_size(block), bytes_data(block)
            call.input.size += bytes_size(block)
    job.makes = NEW_BYTES if kind == BROADCAST or kind == SCATTER else NEW_BYTES_LIST
    if (kind == BROADCAST and state.rank == call.root) or (kind == GATHER and state.rank != call.root):
        job.makes = call.claims = 0
    member.moved_bytes += call.input.size
    if not may_start(state, job, True):
        release_job(state, job)
        return 0
    return run_now(state, job, DEFERS)
