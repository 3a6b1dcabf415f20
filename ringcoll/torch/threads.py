"""Threads for waits that may block each other, so that each needs its own. They do not keep a program from ending."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

_idle: list[SimpleQueue[Callable[[], object]]] = []


def _serve(inbox: SimpleQueue[Callable[[], object]]) -> None:
    while True:
        inbox.get()()
        _idle.append(inbox)


def run_aside(task: Callable[[], object]) -> None:
    """Start a task now, on an idle thread or a new one."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="ringcoll waiter", daemon=True).start()
    inbox.put(task)


os.register_at_fork(after_in_child=_idle.clear)
