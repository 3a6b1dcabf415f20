"""Runs a communicator's jobs in order, on whichever thread has nothing better to do.

A thread that wants a result runs the jobs up to it. The background thread runs those that nobody is waiting for.
Waking it takes longer than a small call does, so while asynchronous calls keep coming it wakes by itself, and only
a large one rings its bell. The queue changes only under the interpreter's lock, and `worker` keeps others out while
that lock is released.
"""

from typing import Any

from ringcoll.kernels.codegen.machine import (
    address_of,
    await_bell,
    call,
    compiled,
    inlined,
    load_acquire,
    ring_bell,
    sched_yield,
    sleep_ns,
    wait_for_bell,
    words,
)
from ringcoll.kernels.executor.binder import bind
from ringcoll.kernels.executor.driver import begin, drive, spin
from ringcoll.kernels.executor.messages import has_notice
from ringcoll.kernels.executor.records import plan_at
from ringcoll.kernels.layouts.python import NUMPY_SCALAR, PYTHON_SCALAR
from ringcoll.kernels.layouts.state import Queue
from ringcoll.kernels.python.jobs import (
    BROKEN,
    ENDED,
    FINISHED,
    GOES_ON,
    LISTENING,
    NEW,
    RUNNING,
    next_leg,
    release_job,
)
from ringcoll.kernels.python.objects import (
    acquire_interpreter,
    attribute_of,
    call_alone,
    call_objects,
    call_word,
    drop,
    handlers_raised,
    interpreter,
    is_instance,
    item_of,
    job_at,
    kept,
    new_tuple,
    raise_error,
    release_interpreter,
    set_slot,
    take_error,
    this_thread,
)

# What becomes of a call if a signal's handler raises: it fails, it stays pending, or it ends before that is raised.
# With DEFERS it ends too, and the exception is left in the queue.
FAILS, STAYS, COMPLETES, DEFERS = range(4)

_BRIEF_BYTES = 64 << 10  # so short that another thread, or releasing the interpreter's lock, costs more than it gives
_PROBE_EVERY = 256  # calls. Those that never wait would otherwise leave the user's own messages standing
_WATCH_NS = 1_000_000
_IDLE_WATCHES = 50  # after which the background thread sleeps until its bell rings
_RETIRED, _SUBMITTED = Queue.retired.offset, Queue.submitted.offset  # type: ignore[attr-defined]


@compiled
def _is_brief(job: Any) -> bool:
    own = job.call
    return max(own.input.size, own.output.size) <= _BRIEF_BYTES and not plan_at(own.plan, 0).lane_window


@compiled
def _may_call_mpi(state: Any, thread: int) -> bool:
    return state.mpi.only_thread == 0 or state.mpi.only_thread == thread


@compiled
def _as_scalar(job: Any) -> None:
    array = job.result
    key = new_tuple(0) if job.scalar == NUMPY_SCALAR else attribute_of(array, interpreter().item_name)
    job.result = (call_alone(key) if job.scalar == PYTHON_SCALAR else item_of(array, key)) if key else 0
    job.error = 0 if job.result else take_error()
    drop(key)
    drop(array)


@compiled
def _retire(state: Any, job: Any) -> None:
    """A synchronous job is left for its caller to release."""
    python, queue = interpreter(), state.queue
    if job.scalar and job.result and not job.error:
        _as_scalar(job)
    queue.first, queue.retired, queue.worker, job.stage = job.next, job.ticket, 0, ENDED
    handle = job.handle
    if job.request:
        if job.error:
            drop(call_word(job.on_error, job.request, job.error) or take_error())
        call(job.completer, (job.request,))
        release_job(state, job)
    elif handle:
        set_slot(handle, python.handle_error if job.error else python.handle_result, job.error or job.result)
        job.result, job.error, job.handle = 0 if not job.error else job.result, 0, 0
        release_job(state, job)
        if words(handle + python.handle_callbacks)[0]:
            outcome = call_objects(python.run_callbacks, handle, 0)
            drop(outcome or take_error())
        drop(handle)


@compiled
def _give_up(state: Any, error: int) -> None:
    """The communicator ends, and the other ranks are told."""
    state.ended = 1
    drop(call_objects(state.hooks.fail, error, 0) or take_error())


@compiled
def _drive_unlocked(state: Any) -> bool:
    thread = release_interpreter()
    done = drive(state)
    acquire_interpreter(thread)
    return done


@compiled
def _work(state: Any, thread: int, waits: bool) -> bool:
    """Take the first job as far as it goes in a while, or at once. Returns whether it has ended."""
    job, outcome = job_at(state.queue.first, 0), GOES_ON
    state.queue.worker, state.mpi.may_poll = thread, _may_call_mpi(state, thread)
    if state.ended:
        drop(call_alone(state.hooks.check_usable))
        outcome, job.error = FINISHED, take_error()
    elif job.stage == NEW:
        outcome = next_leg(state, job)
    while outcome == GOES_ON:
        is_done = not job.has_news and _is_brief(job) and spin(state, state.waiting.spins >> 3 if waits else 0)
        if not is_done and (job.has_news or not waits or not _drive_unlocked(state)):
            state.queue.worker = 0
            return False
        if state.hooks.observe and job.stage != LISTENING:
            drop(call_alone(state.hooks.observe) or take_error())
        outcome = next_leg(state, job)
    if outcome != FINISHED:
        job.error = take_error()
    if outcome == BROKEN:
        _give_up(state, job.error)
    if (job.ticket & (_PROBE_EVERY - 1) == 0 or state.waiting.has_windows) and state.mpi.may_poll and not state.ended:
        saved = release_interpreter()
        has_notice(state)
        acquire_interpreter(saved)
    _retire(state, job)
    return True


@compiled
def _look(state: Any, thread: int) -> int:
    """Let Python find out why the first job has stalled. Returns any exception that is not its verdict."""
    job = job_at(state.queue.first, 0)
    state.queue.worker, job.has_news = thread, 0
    outcome = call_alone(state.hooks.look)
    error = 0 if outcome else take_error()
    drop(outcome)
    if error and is_instance(error, interpreter().ringcoll_error):
        job.error = error
        _give_up(state, error)
        _retire(state, job)
        return 0
    state.queue.worker = 0
    return error


@compiled
def _await_worker(state: Any, turn: int) -> None:
    """Another thread is running the first job. The background thread gives way."""
    state.waiting.is_wanted = state.queue.worker == state.queue.background
    thread = release_interpreter()
    if turn < 1000:
        sched_yield()
    else:
        sleep_ns(_WATCH_NS)
    acquire_interpreter(thread)
    state.waiting.is_wanted = 0


@compiled
def finish(state: Any, ticket: int, on_signal: int) -> int:
    """Run the jobs up to this one. Returns an exception for the caller to raise, that is not a job's own."""
    queue, thread, raised, turn = state.queue, this_thread(), 0, 0
    queue.finishers += 1
    while queue.retired < ticket:
        is_free = queue.worker == 0
        if is_free and _work(state, thread, True):
            continue
        if not is_free:
            _await_worker(state, turn)
            turn += 1
        error = take_error() if handlers_raised() else 0
        if not error and is_free and queue.retired < ticket and not queue.worker:
            error = _look(state, thread) if job_at(queue.first, 0).stage != NEW else 0
        if error:
            drop(raised)
            raised = error
            if on_signal == STAYS:
                break
            if on_signal == FAILS and queue.retired < ticket:
                _give_up(state, error)
    queue.finishers -= 1
    return raised


@compiled
def poke(state: Any) -> None:
    """Take small jobs as far as they go with no waiting. At exit there is no thread, so each job gets a while."""
    queue = state.queue
    may_call = not state.mpi.remote or _may_call_mpi(state, this_thread())
    while may_call and queue.first and not queue.worker and (queue.is_stopping or _is_brief(job_at(queue.first, 0))):
        if not _work(state, this_thread(), not _is_brief(job_at(queue.first, 0))):
            break


@compiled
def _append(state: Any, job: Any) -> int:
    queue = state.queue
    if queue.first:
        job_at(queue.last, 0).next = address_of(job)
    else:
        queue.first = address_of(job)
    queue.submitted += 1
    queue.last, job.ticket = address_of(job), queue.submitted
    return job.ticket


@inlined
def _ends_at_once(state: Any, job: Any) -> bool:
    """Start a small job of one leg that has none before it. Most end here, and so never enter the queue."""
    queue, call, plan = state.queue, job.call, plan_at(job.call.plan, 0)
    if queue.first | state.ended | state.hooks.observe | job.scalar | job.makes | plan.identity or not plan.table:
        return False
    if (queue.submitted + 1) & (_PROBE_EVERY - 1) == 0 or not (_is_brief(job) and bind(state, call, plan)):
        return False
    job.stage, job.has_news = RUNNING, not begin(state, call)
    if job.has_news or not spin(state, state.waiting.spins >> 3):
        return False
    queue.retired = queue.submitted = queue.submitted + 1
    return True


@inlined
def run_now(state: Any, job: Any, on_signal: int) -> int:
    """Run a job after those that are pending, and release it. Returns its result, or null with its error raised."""
    if not _ends_at_once(state, job):
        return _run_in_turn(state, job, on_signal)
    result, job.result = job.result or kept(interpreter().none), 0
    release_job(state, job)
    return result


@compiled
def _run_in_turn(state: Any, job: Any, on_signal: int) -> int:
    caller, state.queue.caller = state.queue.caller, this_thread()
    raised = finish(state, _append(state, job), on_signal)
    state.queue.caller = caller
    if raised and on_signal == DEFERS:
        drop(state.queue.deferred)
        state.queue.deferred, raised = raised, 0
    result, error = 0, raised or kept(job.error)
    if not error:
        result, job.result = job.result or kept(interpreter().none), 0
    release_job(state, job)
    return raise_error(error) if error else result


@compiled
def run_later(state: Any, job: Any) -> int:
    """Queue a job, which must have a handle or a request. Returns its ticket."""
    queue, is_brief, ticket = state.queue, _is_brief(job), _append(state, job)
    if state.mpi.remote and state.mpi.only_thread:  # no other thread may run it
        drop(finish(state, ticket, COMPLETES))
    poke(state)
    if queue.first and not (is_brief and queue.is_watching):
        wake(state)
    return ticket


@compiled
def wake(state: Any) -> None:
    if not state.queue.has_thread:
        state.queue.has_thread = 1
        drop(call_alone(state.hooks.start_thread) or take_error())
    state.queue.is_watching = 1
    ring_bell(state.queue.bell)


@compiled
def _sleep_until_needed(queue: Any) -> bool:
    """Returns False if no job has come for a good while. It runs without the interpreter's lock."""
    submitted, idle = load_acquire(address_of(queue) + _SUBMITTED), 0
    while idle < _IDLE_WATCHES:
        if wait_for_bell(queue.bell, _WATCH_NS):
            return True
        if load_acquire(address_of(queue) + _RETIRED) < submitted and not queue.finishers:
            return True
        before, submitted = submitted, load_acquire(address_of(queue) + _SUBMITTED)
        idle = idle + 1 if before == submitted else 0
    return False


@compiled
def attend(state: Any) -> None:
    """The background thread's whole life."""
    queue, thread = state.queue, this_thread()
    queue.background = thread
    while not queue.is_stopping:
        is_watching, saved = queue.is_watching, release_interpreter()
        if not is_watching:
            await_bell(queue.bell)
        is_needed = not is_watching or _sleep_until_needed(queue)
        acquire_interpreter(saved)
        queue.is_watching = is_needed or queue.first != 0
        while queue.first and not (queue.worker or queue.finishers):
            if not _work(state, thread, True) and not queue.finishers:
                drop(_look(state, thread))
