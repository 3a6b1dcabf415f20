"""The progress thread, which runs the tasks that nobody is waiting for. It never takes the GIL.

Waking it takes longer than a small call does. So while tasks keep coming it wakes by itself each millisecond, and only
a large one rings its bell.
"""

from ringcoll.kernels.core.driver import is_troubled
from ringcoll.kernels.core.queue import Effort, is_brief, is_pending, run
from ringcoll.kernels.dialect.builtins import address_of, view
from ringcoll.kernels.dialect.functions import compiled, entry
from ringcoll.kernels.dialect.libc import (
    lock,
    pthread_join,
    sem_post,
    sem_trywait,
    sem_wait,
    start_thread,
    unlock,
    wait_for,
)
from ringcoll.kernels.dialect.types import NULL, Address
from ringcoll.kernels.layouts.state import Queue, State, Thread

_WATCH_NS = 1_000_000
_IDLE_WATCHES = 50  # after which it sleeps until its bell rings


@compiled
def _sleep_until_needed(queue: Queue) -> None:
    """A task that was there a whole watch ago is one that its poster is not about to wait for."""
    idle = 0
    while not queue.is_stopping:
        posted = queue.posted
        if wait_for(queue.bell, _WATCH_NS) or (queue.completed < posted and not queue.waiters.value):
            return
        idle = idle + 1 if posted == queue.posted else 0
        if idle >= _IDLE_WATCHES:
            lock(queue.lock)
            is_watching = queue.is_watching = is_pending(queue)
            unlock(queue.lock)
            if not is_watching:
                sem_wait(queue.bell)
                return


@compiled
def _run_next(state: State) -> bool:
    """Returns whether to go straight on. The poster's attention is called to whatever comes of it."""
    queue, ticket = state.queue, state.queue.completed + 1
    if ticket > queue.posted or queue.waiters.value or not run(state, ticket, Effort.BACKGROUND):
        return False
    has_ended = queue.completed >= ticket
    if not has_ended and queue.waiters.value:
        return False
    if not has_ended and not queue.is_suspended:
        queue.wants_look = True
    sem_post(queue.attention)
    return has_ended or not (queue.is_suspended or is_troubled(state))


@entry
@compiled
def progress_thread(argument: Address) -> Address:
    state = view(State, argument)
    while not state.queue.is_stopping:
        if not _run_next(state):
            _sleep_until_needed(state.queue)
    return NULL


@compiled
def hand_over(state: State, is_urgent: bool) -> bool:
    """Have the progress thread run the pending tasks, unless they are brief and it will soon look by itself.

    Returns False if there can be no such thread.
    """
    queue = state.queue
    if state.transport.is_remote and not state.transport.is_concurrent:
        return False
    lock(queue.lock)
    if queue.thread == Thread.UNBORN:
        has_started = start_thread(queue.thread_id, "ringcoll", progress_thread, address_of(state))
        queue.thread = Thread.RUNNING if has_started else Thread.GONE
    last, has_thread = queue.last if queue.first else None, queue.thread == Thread.RUNNING
    rings = last is not None and (is_urgent or not (queue.is_watching and is_brief(last)))
    queue.is_watching |= rings
    unlock(queue.lock)
    if rings and has_thread:
        sem_post(queue.bell)
    return has_thread


@compiled
def await_attention(state: State) -> None:
    """Sleep until a task has ended, stalled or been suspended on the progress thread."""
    sem_wait(state.queue.attention)
    while sem_trywait(state.queue.attention) == 0:
        pass


@compiled
def stop_progress(state: State) -> None:
    """End the progress thread for good."""
    queue = state.queue
    lock(queue.lock)
    was_running, queue.thread, queue.is_stopping = queue.thread == Thread.RUNNING, Thread.GONE, True
    unlock(queue.lock)
    if was_running:
        sem_post(queue.bell)
        pthread_join(queue.thread_id.value, NULL)
