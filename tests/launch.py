"""Starts real MPI jobs for the tests, each under a time limit."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
ROOT = TESTS.parent
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]


def shared_data(name):
    """A file or folder of the outside data, which is not part of the repository."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the outside data {name} is not beside this checkout")
    return path


def open_mpi_python():
    """The interpreter of a second environment, which has Open MPI. `make test` makes it."""
    python = ROOT / ".venv" / "openmpi" / "bin" / "python"
    if not python.exists():
        pytest.skip("there is no Open MPI environment; `make test` makes one")
    return python


@cache
def _launcher(python):
    mpirun = shutil.which("mpirun", path=f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}")
    version = subprocess.run([mpirun, "--version"], capture_output=True, text=True, timeout=60).stdout
    return [mpirun, *(["--oversubscribe", "--allow-run-as-root"] if "Open MPI" in version else [])]


def environment(python=sys.executable, **variables):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("RINGCOLL_")}
    clean.pop("PYTHONDONTWRITEBYTECODE", None)  # or every rank of every launch compiles every module
    clean.pop("PYTHONUNBUFFERED", None)  # or `print` writes word by word, and the ranks' lines mix
    path = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
    return clean | {"PATH": path, "OPENBLAS_NUM_THREADS": "1"} | {k: str(v) for k, v in variables.items()}


@cache
def _compile_kernels():
    """So that a cold cache does not count against the time limit of whichever jobs come first."""
    from ringcoll.kernels.cache import core

    core()


def start(command, python=sys.executable, **variables):
    _compile_kernels()
    return subprocess.Popen(
        list(map(str, command)),
        env=environment(python, **variables),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(job, seconds):
    try:
        out, err = job.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        job.terminate()  # the launcher passes this on to its ranks
        with suppress(subprocess.TimeoutExpired):
            job.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        out, err = job.communicate(timeout=20)
        pytest.fail(f"no end after {seconds} s\n{out[-3000:]}\n{err[-3000:]}")
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)


def mpi_command(ranks, *arguments, python=sys.executable, flags=()):
    return [*_launcher(str(python)), *flags, "-n", ranks, python, *arguments]


def mpirun(ranks, *arguments, seconds=120, python=sys.executable, flags=(), **variables):
    """Run `python ARGUMENTS` on that many ranks."""
    return finish(start(mpi_command(ranks, *arguments, python=python, flags=flags), python, **variables), seconds)


def run(*command, seconds=120, **variables):
    return finish(start(command, **variables), seconds)


def succeeded(done):
    assert done.returncode == 0, f"{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
    return done.stdout


def rank_test(name):
    """The path for `FILE` or `FILE::TEST`, from whichever `ranks/` folder holds that file."""
    file, colons, test = name.partition("::")
    (path,) = TESTS.glob(f"**/ranks/{file}")
    return f"{path}{colons}{test}"


def pytest_arguments(*names, sample=1):
    """Arguments for `python` that run these rank tests under pytest-mpi, with one in `sample` of each one's cases."""
    flags = ["-p", "pytest_mpi", "-p", "no:cacheprovider", "--only-mpi", "-xq", "--assert=plain", f"--sample={sample}"]
    return ["-m", "pytest", *flags, *map(rank_test, names)]


def on_ranks(ranks, *names, sample=1, seconds=300, **options):
    arguments = pytest_arguments(*names, sample=sample)
    done = mpirun(ranks, *arguments, seconds=seconds, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, **options)
    assert succeeded(done).count(" passed") == ranks


def pretend_host(monkeypatch, name):
    """Have this rank say that it is on another host."""
    system, _, *rest = os.uname()
    monkeypatch.setattr("os.uname", lambda: os.uname_result((system, name, *rest)))
