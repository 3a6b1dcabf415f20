"""The functions that Python calls in place of `Communicator`'s and `Handle`'s methods.

Each takes its `Method`, the object that it is called on, and a vectorcall's arguments.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, free, inlined, stack_words, words
from ringcoll.kernels.executor.records import state_at
from ringcoll.kernels.layouts.call import EXCLUSIVE_SCAN
from ringcoll.kernels.layouts.python import ALGORITHM, ASYNC_OP, EXCLUSIVE, OTHER_THREAD, PARAMETERS
from ringcoll.kernels.layouts.state import ATTEND, DRAIN, IS_COMPLETED, RELEASE, WAKE
from ringcoll.kernels.python.checks import check_call
from ringcoll.kernels.python.jobs import find_plan, new_job, refuse, release_job
from ringcoll.kernels.python.objects import (
    allocate,
    as_word,
    bind_arguments,
    call_alone,
    call_on,
    clear_error,
    drop,
    from_word,
    hash_of,
    interpreter,
    job_at,
    kept,
    method_at,
    raise_error,
    set_slot,
    this_thread,
    truth_of,
)
from ringcoll.kernels.python.queue import FAILS, STAYS, attend, finish, poke, run_later, run_now, wake

_PLACES = len(PARAMETERS)


@inlined
def may_start(state: Any, job: Any, is_synchronous: bool) -> bool:
    """Find the plan of a checked call. Returns False with an exception set."""
    if state.ended:
        drop(call_alone(state.hooks.check_usable))
        return False
    if is_synchronous and state.queue.caller and state.queue.caller != this_thread():
        return refuse(state, job, OTHER_THREAD, 0, 0)
    return find_plan(state, job.call)


@compiled
def _with_handle(state: Any, job: Any, owner: int) -> int:
    python = interpreter()
    handle = allocate(python.handle_type, 0)
    if not handle:
        release_job(state, job)
        return 0
    set_slot(handle, python.handle_owner, kept(owner))
    set_slot(handle, python.handle_ticket, from_word(state.queue.submitted + 1))
    job.handle, job.owner, job.result = kept(handle), kept(owner), job.result or (0 if job.makes else kept(python.none))
    run_later(state, job)
    return handle


@compiled
def _state_of(communicator: int) -> Any:
    return state_at(as_word(words(communicator + interpreter().state_offset)[0]), 0)


def collective(record: int, owner: int, vector: int, count: int, names: int) -> int:
    python, method, values = interpreter(), method_at(record, 0), stack_words(_PLACES)
    if not (bind_arguments(method, vector, count, names, values) and words(owner + python.state_offset)[0]):
        return call_on(method.function, owner, vector, count, names)  # which raises
    algorithm, mode = words(values)[ALGORITHM], words(values)[ASYNC_OP]
    state, is_async, is_exclusive = _state_of(owner), truth_of(mode), truth_of(words(values)[EXCLUSIVE])
    address = new_job(state, EXCLUSIVE_SCAN if is_exclusive else method.kind) if is_async | is_exclusive <= 1 else 0
    if not address:
        return 0
    job = job_at(address, 0)
    job.values, job.call.name = values, method.variant or job.call.kind
    if algorithm and algorithm != python.auto:
        job.call.algorithm, job.call.algorithm_hash = kept(algorithm), hash_of(algorithm)
        if job.call.algorithm_hash == -1:  # the planner says what an algorithm must be
            clear_error()
    if not (check_call(state, job) and may_start(state, job, not is_async)):
        release_job(state, job)
        return 0
    if mode == python.plan_only:
        result = kept(job.result or python.none)
        release_job(state, job)
        return result
    return _with_handle(state, job, owner) if is_async else run_now(state, job, FAILS)


def handle_method(record: int, handle: int, vector: int, count: int, names: int) -> int:
    python, method = interpreter(), method_at(record, 0)
    if count or names or not words(handle + python.handle_owner)[0]:
        return call_on(method.function, handle, vector, count, names)
    state = _state_of(words(handle + python.handle_owner)[0])
    ticket = as_word(words(handle + python.handle_ticket)[0])
    is_over = words(handle + python.handle_result)[0] != 0 or words(handle + python.handle_error)[0] != 0
    if method.kind == IS_COMPLETED:
        if not is_over:
            poke(state)
        return kept(python.true if is_over or state.queue.retired >= ticket else python.false)
    raised = 0 if is_over else finish(state, ticket, STAYS)
    error = raised or kept(words(handle + python.handle_error)[0])
    return raise_error(error) if error else kept(words(handle + python.handle_result)[0])


def queue_command(record: int, owner: int, vector: int, count: int, names: int) -> int:
    """Takes the address of a state."""
    state, kind = state_at(as_word(words(vector)[0]), 0), method_at(record, 0).kind
    raised = finish(state, state.queue.submitted, STAYS) if kind == DRAIN else 0
    if kind == ATTEND:
        attend(state)
    elif kind == WAKE:
        wake(state)
    while kind == RELEASE and state.queue.spare:
        job, state.queue.spare = state.queue.spare, job_at(state.queue.spare, 0).next
        free(job)
    return raise_error(raised) if raised else kept(interpreter().none)
