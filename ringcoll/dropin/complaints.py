"""The errors for a wrong argument that mpi4py would have passed on to MPI."""

import traceback

from ringcoll.kernels.layouts.python import Fault
from ringcoll.runtime.team.mpi import MPI


class ArgumentError(MPI.Exception, ValueError):
    """Programs catch it as MPI's error of this class, or as the `ValueError` that ringcoll's manual gives."""

    def __init__(self, code: int, message: str = "") -> None:
        super().__init__(code)
        self._message = message

    def __str__(self) -> str:
        return self._message or super().__str__()


def wrong_argument(method: str, fault: int, message: str) -> ArgumentError:
    return ArgumentError(getattr(MPI, f"ERR_{Fault(fault).name}"), f"{method}: {message}")


def call_error_handler(comm: MPI.Comm, error: ArgumentError) -> None:
    handler = comm.Get_errhandler()
    try:
        if handler != MPI.ERRORS_RETURN:
            comm.Call_errhandler(error.Get_error_code())
    finally:
        handler.free()


def is_local_error(error: BaseException) -> bool:
    """Whether one of mpi4py's collectives raised this before it sent anything, as its own frames show."""
    if isinstance(error, MPI.Exception):
        return error.Get_error_class() != MPI.ERR_TRUNCATE
    steps = " ".join(frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__))
    return "pickle_dump" in steps or "PyMPI_" not in steps
