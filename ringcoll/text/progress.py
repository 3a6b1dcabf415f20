"""Says how far long work has come."""

import time

from ringcoll.errors import notice

_SECONDS = 3.0  # of this process's own running, so that a rank which waits for a core stays quiet


class Progress:
    def __init__(self, work: str, total: int) -> None:
        self._work, self._total, self._due = work, total, time.thread_time() + _SECONDS

    def show(self, done: int, detail: str = "") -> None:
        if time.thread_time() > self._due:
            self._due = time.thread_time() + _SECONDS
            notice(f"{self._work}: {done:,} of {self._total:,}{detail and ', '}{detail}")
