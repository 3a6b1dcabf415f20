"""Python's side of a communicator's queue of jobs, which `kernels/python/queue.py` runs."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from ringcoll.kernels.layouts.state import ATTEND, DRAIN, RELEASE, WAKE, State
from ringcoll.kernels.python.callables import compiled_function

_SEMAPHORE_WORDS = 8  # more than any sem_t
_libc = ctypes.PyDLL(None)


@cache
def _command(kind: int) -> Callable[[int], Any]:
    return compiled_function("queue_command", kind)


class Background:
    """The thread that runs asynchronous calls while nobody waits for them. It starts when it is first needed."""

    def __init__(self, state: State) -> None:
        self._queue, self._address = state.queue, ctypes.addressof(state)
        self._bell = (ctypes.c_int64 * _SEMAPHORE_WORDS)()
        _libc.sem_init(self._bell, 0, 0)
        self._queue.bell = ctypes.addressof(self._bell)
        self._thread: threading.Thread | None = None

    @property
    def pending(self) -> bool:
        return self._queue.first != 0

    def start(self) -> None:
        thread = threading.Thread(target=_command(ATTEND), args=(self._address,), name="ringcoll", daemon=True)
        thread.start()
        self._thread = thread

    def wake(self) -> None:
        _command(WAKE)(self._address)

    def drain(self) -> None:
        """Run the pending calls."""
        _command(DRAIN)(self._address)

    def stop(self) -> None:
        """End the thread, and free the jobs' memory."""
        self._queue.is_stopping = self._queue.has_thread = True  # so that none starts later
        if self._thread:
            _libc.sem_post(self._bell)
            if self._thread is not threading.current_thread():
                self._thread.join()
        _command(RELEASE)(self._address)
