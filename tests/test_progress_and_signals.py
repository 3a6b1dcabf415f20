"""Launches the rank tests of progress, signals and lifetimes. Each is written for two ranks."""

import sys

import pytest
from launch import TESTS, mpirun, open_mpi_python, pytest_arguments, succeeded

DROPIN = ["test_dropin_lifetimes.py", "test_dropin_progress.py", "test_dropin_signals.py"]


def passes_quietly(*names, launcher=(), sample=1, **options):
    """A test that deadlocks shows its stacks before the launch is ended."""
    variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_ADDOPTS": "-o faulthandler_timeout=30 --capture=sys"}
    done = mpirun(2, *launcher, *pytest_arguments(*names, sample=sample), seconds=90, **variables, **options)
    assert succeeded(done).count(" passed") == 2
    assert "Exception ignored" not in done.stdout + done.stderr and "Traceback" not in done.stderr


@pytest.mark.alone
@pytest.mark.parametrize("name", DROPIN)
def test_under_run(name):
    passes_quietly(name, launcher=("-m", "ringcoll.run"))


@pytest.mark.alone
def test_a_sample_accelerated_on_open_mpi():
    passes_quietly(*DROPIN, sample=4, python=open_mpi_python(), ACCELERATE=1)


@pytest.mark.alone
@pytest.mark.parametrize("name", ["test_progress.py", "test_signals.py"])
def test_a_communicator(name):
    passes_quietly(name)


def test_identities():
    passes_quietly("test_identities.py")


@pytest.mark.parametrize(
    ("mpi", "level", "thread"),
    [
        ("mpich", "single", "main"),
        ("mpich", "funneled", "main"),
        ("mpich", "serialized", "worker"),
        ("openmpi", "serialized", "worker"),
        ("openmpi", "multiple", "worker"),
    ],
)
def test_a_waiting_rank_keeps_its_own_messages_moving(mpi, level, thread):
    python = open_mpi_python() if mpi == "openmpi" else sys.executable
    done = mpirun(2, TESTS / "runtime" / "own_messages.py", level, thread, seconds=60, python=python)
    assert succeeded(done) == ""
