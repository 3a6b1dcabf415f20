"""Runs an unchanged mpi4py program with `MPI.COMM_WORLD` accelerated."""

import argparse
import atexit
import builtins
import ctypes
import inspect
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from functools import wraps
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from mpi4py.run import set_abort_status

from ringcoll.errors import notice


class _World:
    """An import hook that replaces `COMM_WORLD`. The program imports MPI itself, so its `mpi4py.rc` holds."""

    comm: Any = None
    rank: int | None = None  # known once MPI runs

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "mpi4py.MPI":
            return None
        sys.meta_path.remove(self)
        spec = find_spec(name)
        if spec and isinstance(loader := spec.loader, ExtensionFileLoader):
            loader.exec_module = _followed_by(loader.exec_module, self._replace)  # type: ignore[method-assign]
        return spec

    def _replace(self) -> None:
        from ringcoll.dropin import Accelerated

        mpi: Any = sys.modules["mpi4py.MPI"]
        if mpi.Is_initialized():
            self.comm = mpi.COMM_WORLD = Accelerated(mpi.COMM_WORLD)
            self._start()
        else:  # mpi4py's constructor would ask MPI about the handle, so it is copied into a null communicator
            self.comm = Accelerated()
            ctypes.memmove(mpi._addressof(self.comm), mpi._addressof(mpi.COMM_WORLD), mpi._sizeof(mpi.Comm))
            mpi.COMM_WORLD = self.comm
            mpi.Init, mpi.Init_thread = (_followed_by(init, self._start) for init in (mpi.Init, mpi.Init_thread))

    def _start(self) -> None:
        """Set up now, rather than in a first collective that the program may be timing."""
        from ringcoll.dropin import accelerate

        self.rank = self.comm.rank
        runtime = sys.modules.get("ringcoll.runtime.team.mpi")
        if runtime is None or hasattr(runtime, "MPI"):  # or it is the importer, and cannot be used yet
            accelerate(self.comm)

    def end_job(self, error: BaseException) -> None:
        """Abort at exit, or the other ranks would wait for this one for ever."""
        if self.rank is not None:
            notice(f"rank {self.rank} ends the job with {error!r}")
            set_abort_status(error)
        elif os.environ.get("PMI_SIZE", "1") != "1":  # MPICH's launcher ignores a rank that never started MPI
            notice(f"rank {os.environ.get('PMI_RANK', '?')} ends the job with {error!r}")
            atexit.register(self._join_and_abort, error)

    def _join_and_abort(self, error: BaseException) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        from mpi4py import MPI

        if not MPI.Is_initialized():
            inspect.unwrap(MPI.Init)()
        set_abort_status(error)


def _followed_by(first: Callable[..., Any], then: Callable[[], None]) -> Callable[..., Any]:
    @wraps(first)
    def both(*args: Any, **kwargs: Any) -> Any:
        result = first(*args, **kwargs)
        then()
        return result

    return both


def _run_script(script: str) -> None:
    """As `python script` does. `runpy` would take `__main__` away again before the exit handlers run."""
    path = os.path.abspath(script)
    is_file = pkgutil.get_importer(path) is None
    if not sys.flags.safe_path:
        sys.path[:1] = [str(Path(path).resolve().parent)] if is_file else []
    if not is_file:
        runpy.run_path(script, run_name="__main__")
        return
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    exec(loader.source_to_code(loader.get_data(path), path), vars(main))


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """The options, and the program's own arguments, which argparse must not see."""
    parser = argparse.ArgumentParser(
        "python -m ringcoll.run",
        usage="%(prog)s [--summary] (script.py | -m module) [argument ...]",
        description=__doc__,
    )
    parser.add_argument("--summary", action="store_true", help="at the end, say what rank 0 accelerated")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, as python -m does")
    parser.add_argument("program", help="the script's path, or the module's name")
    end = next((index + 1 for index, word in enumerate(arguments) if not word.startswith("-")), len(arguments))
    options = parser.parse_args(arguments[:end])
    if not options.module and not os.path.exists(options.program):
        parser.error(f"cannot open {options.program}: no such file")
    return options, arguments[end:]


def main() -> None:
    options, arguments = _parse(sys.argv[1:])
    world, pid = _World(), os.getpid()
    sys.meta_path.insert(0, world)
    sys.argv[:] = [options.program, *arguments]
    try:
        if options.module:
            runpy.run_module(options.program, run_name="__main__", alter_sys=True)
        else:
            _run_script(options.program)
    except BaseException as error:
        failed = not isinstance(error, SystemExit) or error.code not in (None, 0)
        if failed and os.getpid() == pid:
            world.end_job(error)
        raise
    finally:
        if options.summary and not world.rank and os.getpid() == pid:
            notice(f"rank 0: {world.comm.summary()}" if world.comm is not None else "the program never imported MPI")


if __name__ == "__main__":
    main()
