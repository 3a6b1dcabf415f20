"""Asynchronous calls: one thread a communicator runs them in order."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from ringcoll.kernels.layouts.state import State
from ringcoll.runtime.team.mpi import MPI


class Handle:
    """A call that runs in the background. Leave its arrays alone until it is complete."""

    def __init__(self) -> None:
        self._future: Future[Any] = Future()
        self._completed = False  # set before a later call may start, and so before the callbacks run

    def wait(self) -> Any:
        """Return the call's result, or raise its error."""
        return self._future.result()

    def is_completed(self) -> bool:
        return self._completed

    def add_done_callback(self, function: Callable[["Handle"], object]) -> None:
        """Call `function(handle)` on completion: on the background thread, or now if that has passed."""
        self._future.add_done_callback(lambda _: function(self))


class Background:
    """While calls are pending it holds the state's gate, so that no repeated call overtakes them."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._queue: SimpleQueue[tuple[Callable[[], Any], Handle] | None] = SimpleQueue()
        self._idle = threading.Condition()
        self.pending = 0
        self._thread: threading.Thread | None = None
        self._may_call_mpi = MPI.Query_thread() == MPI.THREAD_MULTIPLE

    def submit(self, call: Callable[[], Any]) -> Handle:
        handle = Handle()
        inline = self._state.remote and not self._may_call_mpi
        with self._idle:
            self.pending += 1
            self._state.gate += 1
            if not inline:
                self._queue.put((call, handle))
                if self._thread is None:
                    self._thread = threading.Thread(target=self._work, name="ringcoll", daemon=True)
                    self._thread.start()
        if inline:
            self._complete(call, handle)
        return handle

    def drain(self) -> None:
        """Wait for the pending calls. A callback cannot, as it runs on the thread that they need."""
        if self.pending and threading.current_thread() is self._thread:
            raise RuntimeError("a callback cannot wait for later calls; pass async_op=True")
        with self._idle:
            self._idle.wait_for(lambda: not self.pending)

    def stop(self) -> None:
        self.drain()
        self._queue.put(None)
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _work(self) -> None:
        while job := self._queue.get():
            self._complete(*job)
            del job  # or the arrays would live until the next call

    def _complete(self, call: Callable[[], Any], handle: Handle) -> None:
        self._state.may_poll = self._may_call_mpi or self._state.remote
        try:
            outcome, error = call(), None
        except BaseException as caught:
            outcome, error = None, caught
        with self._idle:
            self._state.may_poll = True
            self._state.gate -= 1
            self.pending -= 1
            handle._completed = True
            self._idle.notify_all()
        if error:
            handle._future.set_exception(error)
        else:
            handle._future.set_result(outcome)
