"""The errors for a wrong argument that mpi4py would have passed on to MPI."""

import inspect
import traceback
from typing import NoReturn

from ringcoll.api.refusals import refusal
from ringcoll.kernels.layouts import python
from ringcoll.kernels.layouts.dropin import PARAMETERS, RECVBUF
from ringcoll.kernels.layouts.python import Job, Method
from ringcoll.kernels.python.callables import object_at
from ringcoll.runtime.team.mpi import MPI


class ArgumentError(MPI.Exception, ValueError):
    """Programs catch it as MPI's error of this class, or as the `ValueError` that ringcoll's manual gives."""

    def __init__(self, code: int, message: str = "") -> None:
        super().__init__(code)
        self._message = message

    def __str__(self) -> str:
        return self._message or super().__str__()


def _raise_as_mpi(comm: MPI.Comm, error: ArgumentError) -> NoReturn:
    handler = comm.Get_errhandler()
    try:
        if handler != MPI.ERRORS_RETURN:
            comm.Call_errhandler(error.Get_error_code())
    finally:
        handler.free()
    raise error


def refuse_root(root: int, comm: MPI.Comm) -> NoReturn:
    _raise_as_mpi(comm, ArgumentError(MPI.ERR_ROOT, f"root must be a rank from 0 to {comm.size - 1}, not {root}"))


def is_local_error(error: BaseException) -> bool:
    """Whether one of mpi4py's collectives raised this before it sent anything, as its own frames show."""
    if isinstance(error, MPI.Exception):
        return error.Get_error_class() != MPI.ERR_TRUNCATE
    steps = " ".join(frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__))
    return "pickle_dump" in steps or "PyMPI_" not in steps


def complaint(job: Job, rank: int, size: int) -> Exception:
    if job.fault not in (python.BEYOND_BUFFER, python.OTHER_BLOCK, python.OVERLAP):
        method = object_at(Method.from_address(job.method).function).__name__ if job.method else None
        return refusal(job, rank, size, "elements" if job.unit_bytes > 1 else "bytes", method)
    function = object_at(Method.from_address(job.method).function)
    name, other = PARAMETERS[job.culprit], PARAMETERS[RECVBUF - job.culprit]
    name = name if name in inspect.signature(function).parameters else "buf"
    view, side = (job.target, job.call.output) if job.culprit == RECVBUF else (job.source, job.call.input)
    unit = max(view.row_bytes, 1)
    if job.fault == python.BEYOND_BUFFER:
        code, problem = MPI.ERR_BUFFER, f"{name} has {view.size // unit} elements, but its counts reach {job.wanted}"
    elif job.fault == python.OTHER_BLOCK:
        code = MPI.ERR_TRUNCATE
        problem = f"{name} has {side.size // unit} elements, but {other} calls for {job.wanted / unit:.15g}"
    else:
        code, problem = MPI.ERR_BUFFER, "sendbuf partly overlaps recvbuf; pass separate buffers, or MPI.IN_PLACE"
    return ArgumentError(code, f"{function.__name__}: {problem}")
