"""What must happen at exit, at MPI_Finalize, after a fork and after an uncaught exception."""

import atexit
import os
import sys
import time
from contextlib import suppress
from functools import cache
from types import TracebackType
from typing import Protocol

from mpi4py.run import set_abort_status

from ringcoll.errors import RingcollError, notice
from ringcoll.runtime import mpi
from ringcoll.runtime.mpi import MPI
from ringcoll.runtime.reports import Mail

_DRAIN_SECONDS = 2.0


class Open(Protocol):
    def close(self, reason: str) -> None: ...

    def disown(self) -> None: ...


_open: dict[Open, None] = {}
_draining: list[Mail] = []
_uncaught: list[BaseException] = []


def register(engine: Open) -> None:
    _install_hooks()
    _open[engine] = None
    _free_drained()


def unregister(engine: Open, mail: Mail | None) -> None:
    """Free an MPI communicator only once nothing can arrive on it, as MPI would reuse its context."""
    _open.pop(engine, None)
    if mail:
        _draining.append(mail)
    _free_drained()


def _free_drained() -> None:
    for mail in [mail for mail in _draining if mail.is_drained()]:
        _draining.remove(mail)
        with suppress(MPI.Exception):
            mail.comm.Free()


def _close_all(*_: object) -> None:
    if not (_open or _draining) or MPI.Is_finalized():
        return
    for engine in list(_open):
        try:
            engine.close(f"raised {_uncaught[0]!r}" if _uncaught else "exited")
        except RingcollError as error:
            notice(f"{type(error).__name__}: {error}")
            set_abort_status(1)
    start = time.monotonic()
    while _draining and not _uncaught and time.monotonic() - start < _DRAIN_SECONDS:
        mpi.pause(start)
        _free_drained()
    _draining.clear()


def _after_fork() -> None:
    for engine in _open:
        engine.disown()
    _open.clear()
    _draining.clear()


@cache
def _install_hooks() -> None:
    previous, pid = sys.excepthook, os.getpid()

    def abort_job(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        """Without this, the rank would wait in MPI_Finalize for peers that wait for it."""
        previous(kind, error, trace)
        if os.getpid() == pid and not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1:
            _uncaught.append(error)
            set_abort_status(130 if isinstance(error, KeyboardInterrupt) else 1)

    sys.excepthook = abort_job
    atexit.register(_close_all)
    os.register_at_fork(after_in_child=_after_fork)
    # MPI deletes this attribute first thing in MPI_Finalize, which a program may call itself.
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=_close_all), None)
