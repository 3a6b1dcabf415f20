"""Keeps one of two ranks in C with the GIL held, as a library such as petsc4py does, while the other makes calls."""

import ctypes
import os
import select
import struct
import sys
import tempfile
import threading
import time
from contextlib import contextmanager

from mpi4py import MPI
from mpi4py_ranks import on_both

PATIENCE_SECONDS = float(os.environ.get("PATIENCE_SECONDS", 10))  # spent only by a test that fails
HELD_UP = "rank 1 had to wait until rank 0 let go of the GIL"
_libc = ctypes.PyDLL(None)  # whose functions, unlike those of `CDLL`, keep the GIL


class Doorbells:
    """A named pipe for each rank. Ringing and waiting both keep the GIL, and neither enters MPI."""

    def __init__(self):
        with tempfile.TemporaryDirectory() as folder:
            os.mkfifo(f"{folder}/bell")
            pipes = [os.open(path, os.O_RDWR) for path in on_both(f"{folder}/bell")]
            on_both("opened")
        self._own, self._others = pipes[::-1] if MPI.COMM_WORLD.rank else pipes

    def ring(self):
        assert _libc.write(self._others, b"!", ctypes.c_size_t(1)) == 1

    def wait(self):
        """Whether the other rank rang in time."""
        watched = ctypes.create_string_buffer(struct.pack("ihh", self._own, select.POLLIN, 0))
        return _libc.poll(watched, ctypes.c_ulong(1), int(1000 * PATIENCE_SECONDS)) == 1 and bool(os.read(self._own, 1))

    def close(self):
        on_both("done")
        os.close(self._own)
        os.close(self._others)


def barrier_with_the_gil(comm):
    """The MPI library's own barrier, as a C extension would call it."""
    assert ctypes.PyDLL(MPI.__file__).MPI_Barrier(ctypes.c_void_p(comm.handle)) == 0


@contextmanager
def _no_forced_switches():
    """A thread then gets the GIL only when its holder lets go."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


def finishes_without_the_gil(start, finish, late_seconds):
    """Whether rank 1 gets through `finish(start())` while rank 0, which has only started, holds the GIL.

    Rank 1 starts `late_seconds` after rank 0 has begun to hold it. Both ranks get the answer.
    """
    bells = Doorbells()
    if MPI.COMM_WORLD.rank == 0:
        with _no_forced_switches():
            started = start()
            bells.ring()
            in_time = bells.wait()
        finish(started)
    else:
        in_time = bells.wait()
        time.sleep(late_seconds)
        finish(start())
        bells.ring()
    bells.close()
    return all(on_both(in_time))


def blocking_call_finishes_without_the_gil(run, late_seconds):
    """The same for a blocking call, which rank 0 makes in a second thread."""

    def start():
        thread = threading.Thread(target=run)
        thread.start()
        if MPI.COMM_WORLD.rank == 0:
            time.sleep(0.01)  # in case the thread lets go of the GIL before it is in its wait
        return thread

    return finishes_without_the_gil(start, threading.Thread.join, late_seconds)
