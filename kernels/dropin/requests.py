"""A nonblocking call's request is one of MPI's generalised ones, so every `Wait` and `Test` form takes it.

The background thread would complete it in time. These methods run the call first, which is quicker.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import address_of, call, compiled, words
from ringcoll.kernels.dropin.forms import dropin, handle_of
from ringcoll.kernels.executor.records import state_at
from ringcoll.kernels.layouts.dropin import WAITS_FOR_ALL, WAITS_FOR_ONE, WAITS_FOR_SOME
from ringcoll.kernels.python.jobs import release_job
from ringcoll.kernels.python.objects import (
    as_list,
    call_alone,
    call_on,
    clear_error,
    drop,
    has_length,
    interpreter,
    is_instance,
    job_at,
    kept,
    list_item,
    list_size,
    method_at,
    raise_error,
    tuple_size,
)
from ringcoll.kernels.python.queue import COMPLETES, finish, poke, run_later, wake


@compiled
def start_request(state: Any, job: Any, owner: int) -> int:
    own = dropin()
    request = call_alone(own.request_type)
    if not request:
        release_job(state, job)
        return 0
    call(own.start_request, (own.succeed, own.succeed, own.succeed, 0, request + own.handle_offset))
    job.request, job.completer, job.on_error = handle_of(request), own.complete_request, own.note_failure
    job.owner = kept(owner)
    if not state.queue.is_listed:
        state.queue.is_listed, state.queue.next_listed, own.listed = 1, own.listed, address_of(state)
    run_later(state, job)
    return request


@compiled
def _prune() -> None:
    """Take the states that have no job out of the chain."""
    own, address = dropin(), dropin().listed
    own.listed = 0
    while address:
        queue, later = state_at(address, 0).queue, state_at(address, 0).queue.next_listed
        queue.is_listed = queue.first != 0
        if queue.first:
            queue.next_listed, own.listed = own.listed, address
        address = later


@compiled
def _advance(request: int, kind: int) -> int:
    """Run the call of a request, if it is one of ringcoll's. Returns an exception from a signal's handler."""
    address = dropin().listed if is_instance(request, dropin().request_type) else 0
    while address:
        state, job = state_at(address, 0), state_at(address, 0).queue.first
        while job and job_at(job, 0).request != handle_of(request):
            job = job_at(job, 0).next
        is_only_runner = kind == WAITS_FOR_SOME and state.queue.is_stopping != 0  # at exit, the thread is gone
        if job and (kind == WAITS_FOR_ONE or kind == WAITS_FOR_ALL or is_only_runner):
            return finish(state, job_at(job, 0).ticket, COMPLETES)
        if job:
            poke(state)
            if kind == WAITS_FOR_SOME and state.queue.first:
                wake(state)
            break
        address = state.queue.next_listed
    return 0


@compiled
def _advance_all(requests: int, kind: int, raised: int) -> int:
    """It goes on after a signal, as MPICH's `Waitall` may abort on a generalised request that is not over."""
    listed = as_list(requests) if has_length(requests) else 0
    clear_error()
    for index in range(list_size(listed) if listed else 0):
        error = _advance(list_item(listed, index), kind)
        drop(error if raised else 0)
        raised = raised or error
    drop(listed)
    return raised


def request_method(record: int, owner: int, vector: int, count: int, names: int) -> int:
    """`variant` is set in the class methods, whose first argument lists the requests."""
    own, method, raised = dropin(), method_at(record, 0), 0
    if own.listed:
        _prune()
    if own.listed and not method.variant:
        raised = _advance(owner, method.kind)
    elif own.listed:
        for index in range(1 if count else tuple_size(names) if names else 0):  # keywords come in any order
            raised = _advance_all(words(vector)[index], method.kind, raised)
    result = call_on(method.function, owner, vector, count, names)
    if result and (raised or own.failures):
        drop(result)
        return raise_error(raised) if raised else call_alone(own.raise_failure)
    return result


def prune_requests(record: int, owner: int, vector: int, count: int, names: int) -> int:
    """Before a state is freed."""
    _prune()
    return kept(interpreter().none)


def succeed(state: int) -> int:
    """A generalised request's callbacks for its status, its freeing and its cancelling."""
    return 0
