"""Runs a communicator's tasks in order, on whichever thread has nothing better to do.

There are two locks. `lock` guards the lists and the tickets. `runner` is held by the one thread that runs the first
task, and so owns the executor's state. A task that is posted to an empty queue runs under `lock` alone, since no thread
can become the runner of an empty queue. No thread ever waits for the GIL while it holds either.
"""

from enum import IntEnum

from ringcoll.kernels.core.driver import LOOK_NS, drive, spin
from ringcoll.kernels.core.messages import cancel_receives
from ringcoll.kernels.core.phases import end_call, next_phase
from ringcoll.kernels.dialect.functions import compiled, inlined
from ringcoll.kernels.dialect.libc import lock, pthread_self, sched_yield, sem_post, sleep_ns, unlock
from ringcoll.kernels.dialect.machine import atomic_add, compare_and_swap
from ringcoll.kernels.layouts.call import Need, Outcome, Task
from ringcoll.kernels.layouts.state import Queue, State
from ringcoll.kernels.transport import probe

_BRIEF_BYTES = 64 << 10  # so short that another thread, or releasing the GIL, costs more than it gives
_PROBE_EVERY = 256  # calls. Those that never wait would otherwise leave the program's own messages standing
_YIELDS, _SLEEP_NS = 1000, 1_000_000  # of a thread that waits while another runs the queue


class Effort(IntEnum):
    """How long a thread stays with a task that cannot go on at once."""

    NONE = 0
    BRIEF = 1  # it spins for some microseconds
    PATIENT = 2  # until its poster should look into the stall
    BACKGROUND = 3  # the same, but it gives way to a thread that waits


@compiled
def is_brief(task: Task) -> bool:
    call = task.call
    return max(call.input.size, call.output.size) <= _BRIEF_BYTES and not call.plan.lane_window


@compiled
def is_pending(queue: Queue) -> bool:
    return queue.completed < queue.posted


@compiled
def _may_call_transport(state: State) -> bool:
    return state.transport.only_thread in (0, pthread_self())


@compiled
def _is_probe_due(state: State, ticket: int) -> bool:
    return ticket & (_PROBE_EVERY - 1) == 0 or state.waiting.has_windows


@inlined
@compiled
def _advance(state: State, task: Task, effort: Effort) -> bool:
    """Returns whether the task has ended."""
    spins = state.waiting.spins >> 3 if effort == Effort.BRIEF else 0
    while task.outcome == Outcome.PENDING:
        if state.ended:
            if task.is_running:
                cancel_receives(state)
            task.outcome = Outcome.CANCELLED
        elif task.need != Need.NOTHING:
            return False
        elif not task.is_running:
            next_phase(state, task)
        elif effort in (Effort.NONE, Effort.BRIEF):
            if not (is_brief(task) and spin(state, spins)):
                return False
            end_call(state, task)
        elif drive(state, gives_way=effort == Effort.BACKGROUND):
            end_call(state, task)
        elif not state.ended:
            return False
    if task.outcome in (Outcome.MISFIT, Outcome.NO_MEMORY):
        state.ended = True
    return True


@compiled
def _add_finished(queue: Queue, task: Task) -> None:
    last, task.next = queue.last_finished, None
    if last:
        last.next = task
    else:
        queue.first_finished = task
    queue.last_finished = task
    queue.finished_count += 1


@compiled
def _retire(queue: Queue, task: Task) -> None:
    """Whoever `on_end` wakes finds the task finished, and whoever sees its ticket finds `on_end` called.

    Its poster may free it as soon as it is on the finished list, or has its ticket completed.
    """
    ticket, on_end, argument = task.ticket, task.on_end, task.end_argument
    lock(queue.lock)
    assert queue.first is task and ticket == queue.completed + 1
    queue.first, queue.is_suspended = task.next, False
    if task.is_detached:
        _add_finished(queue, task)
    unlock(queue.lock)
    if on_end:
        on_end(argument)
    queue.completed = ticket


@compiled
def run(state: State, ticket: int, effort: Effort) -> bool:
    """Run the tasks up to this one, as far as they go. Returns False if another thread is running them."""
    queue, waits = state.queue, effort in (Effort.PATIENT, Effort.BACKGROUND)
    if not compare_and_swap(queue.runner, 0, 1):
        return False
    may_probe = state.transport.is_concurrent if effort == Effort.BACKGROUND else _may_call_transport(state)
    while queue.completed < ticket and (not queue.is_suspended or state.ended):
        task, state.waiting.may_probe = queue.first, may_probe
        assert task
        if not waits and not (is_brief(task) and (may_probe or not state.transport.is_remote)):
            break
        if not _advance(state, task, effort):
            queue.is_suspended = task.need != Need.NOTHING
            break
        if waits and may_probe and _is_probe_due(state, task.ticket) and not state.ended:
            probe(state.transport)
        _retire(queue, task)
    unlock(queue.runner)
    return True


@compiled
def post(state: State, task: Task) -> int:
    """Queue a task, and return its ticket. It never waits long, so the caller may hold the GIL.

    A brief one that has none before it starts at once. Most end here, and never enter the queue.
    """
    queue, is_detached, on_end, argument = state.queue, task.is_detached, task.on_end, task.end_argument
    lock(queue.lock)
    ticket = task.ticket = queue.posted + 1
    starts = queue.completed + 1 == ticket and is_brief(task) and (is_detached or not _is_probe_due(state, ticket))
    if starts and state.transport.is_remote:
        starts = _may_call_transport(state)
    has_ended = starts and _advance(state, task, Effort.NONE if is_detached else Effort.BRIEF)
    if has_ended:
        if is_detached:
            _add_finished(queue, task)
        queue.completed = ticket
    else:
        last = queue.last
        if queue.first and last:
            last.next = task
        else:
            queue.first = task
        queue.last = task
        if task.need != Need.NOTHING:
            queue.is_suspended = True
    queue.posted = ticket
    unlock(queue.lock)
    if has_ended and on_end:
        on_end(argument)
    return ticket


@inlined
@compiled
def test(state: State, ticket: int, spins: bool) -> bool:
    """Whether a task has ended, after brief ones have been taken as far as they go. The caller may hold the GIL."""
    if state.queue.completed < ticket:
        run(state, ticket, Effort.BRIEF if spins else Effort.NONE)
    return state.queue.completed >= ticket


@compiled
def wait(state: State, ticket: int) -> bool:
    """Run the tasks up to this one. Returns False if one is suspended, or has stalled and should be looked into."""
    queue, turn = state.queue, 0
    atomic_add(queue.waiters, 1)
    while queue.completed < ticket and turn < _YIELDS + LOOK_NS // _SLEEP_NS and not run(state, ticket, Effort.PATIENT):
        turn += 1
        if turn == 1 and state.transport.is_remote:  # the progress thread may be asleep in the task
            sem_post(queue.bell)
        if turn < _YIELDS:
            sched_yield()
        else:
            sleep_ns(_SLEEP_NS)
    atomic_add(queue.waiters, -1)
    return queue.completed >= ticket


@compiled
def suspended(state: State) -> Task | None:
    """The task that has a need. It stays the first until `resume`, unless the communicator ends."""
    return state.queue.first if state.queue.is_suspended and not state.ended else None


@compiled
def resume(state: State, task: Task) -> None:
    assert state.queue.is_suspended and state.queue.first is task
    task.need, state.queue.is_suspended = Need.NOTHING, False


@compiled
def take_finished(state: State) -> Task | None:
    """The oldest detached task that has ended. It is its poster's again."""
    queue = state.queue
    if not queue.finished_count:
        return None
    lock(queue.lock)
    task = queue.first_finished
    if task:
        queue.first_finished = task.next
        queue.finished_count -= 1
        if not task.next:
            queue.last_finished = None
    unlock(queue.lock)
    return task
