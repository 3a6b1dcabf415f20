"""Python's side of a communicator's queue, which `kernels/core/queue.py` runs."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from ringcoll.kernels.dialect.records import address_in_python
from ringcoll.kernels.layouts.python import Client
from ringcoll.kernels.python.callables import compiled_function

_libc = ctypes.PyDLL(None)


@cache
def _command(name: str) -> Callable[[int], Any]:
    return compiled_function(f"{name}_queue")


class Background:
    """Asynchronous calls run on the core's progress thread. The monitor thread does what they need of Python."""

    def __init__(self, client: Client) -> None:
        self._client, self._queue, self._address = client, client.state.queue, address_in_python(client)
        self._attention = ctypes.c_void_p(address_in_python(self._queue.attention))
        for semaphore in (ctypes.c_void_p(address_in_python(self._queue.bell)), self._attention):
            _libc.sem_init(semaphore, 0, 0)
        self._monitors: list[threading.Thread] = []

    @property
    def pending(self) -> bool:
        return self._queue.completed < self._queue.posted

    def start_monitor(self) -> None:
        monitor = threading.Thread(target=self._monitor, name="ringcoll", daemon=True)
        self._monitors.append(monitor)
        monitor.start()
        self._client.has_monitor = True

    def _monitor(self) -> None:
        while not self._client.is_monitor_stopping:
            try:
                _command("monitor")(self._address)
            except BaseException:  # from a callback, and with no caller to raise it in
                import logging

                logging.getLogger("ringcoll").exception("a handle's callback raised")
                _libc.sem_post(self._attention)

    def hurry(self) -> None:
        """Have even small calls taken up at once."""
        _command("hurry")(self._address)

    def drain(self) -> None:
        """Run the pending calls."""
        _command("drain")(self._address)

    def stop_monitor(self) -> None:
        """For good. Calls still progress, and whoever waits for one collects it."""
        self._client.is_monitor_stopping = True
        _libc.sem_post(self._attention)
        for monitor in self._monitors:
            if monitor.is_alive() and monitor is not threading.current_thread():
                monitor.join()

    def stop(self) -> None:
        """End both threads, and free the jobs' memory."""
        self.stop_monitor()
        _command("stop")(self._address)
