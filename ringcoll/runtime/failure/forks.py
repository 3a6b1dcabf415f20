"""Keeps a forked child that ends as a script does from finalising its parent's MPI.

mpi4py finalises MPI when any interpreter ends, and cannot be told otherwise once it is imported.
So the child leaves just before that. Workers of `multiprocessing` skip the interpreter's end themselves.
"""

import os
import sys
from contextlib import suppress
from typing import NoReturn

_status = 0


def note_status(status: int) -> None:
    global _status
    _status = status


def follow_exits() -> None:
    """Python shows an exit handler no status, so note the one that `sys.exit` is given."""
    original = sys.exit

    def noting_exit(code: str | int | None = None, /) -> NoReturn:
        note_status(code if isinstance(code, int) else int(code is not None))
        original(code)

    note_status(0)
    sys.exit = noting_exit


def leave() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # absent or closed
            stream.flush()
    os._exit(_status & 0xFF)
