"""The rows that a job survives, with each MPI, within a host and across hosts."""

import shutil
import sys
from pathlib import Path

import pytest
from launch import (
    finish,
    mpi_command,
    on_ranks,
    open_mpi_python,
    pytest_arguments,
    run,
    start,
    succeeded,
)

SUMS = """
import ctypes, os, numpy as np, ringcoll
ringcoll.Communicator
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE: no other rank may look into this one
with ringcoll.Communicator(timeout=60) as comm:
    assert (comm.all_reduce(np.ones(80 << 17)) == 4).all()
    assert "/dev/shm/ringcoll-" in open("/proc/self/maps").read()
    crowd = [ringcoll.Communicator(timeout=60) for _ in range(2)]  # more than /dev/shm can hold
    assert all((each.all_reduce(np.ones(1 << 9)) == 4).all() for each in crowd)
"""


def test_disagreement_and_surroundings(site):
    names = ["test_surroundings.py"]
    if site.hostfile or site.python != sys.executable:  # `test_on_ranks.py` has the remaining site
        names.append("test_disagreement.py")
    sample = 1 if site.python == sys.executable else 2
    done = site.run(*pytest_arguments(*names, sample=sample), seconds=300, PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert succeeded(done).count(" passed") == 4


def test_a_thousand_communicators():
    on_ranks(2, "test_surroundings.py::test_many_communicators_leave_nothing", COMMUNICATORS=1000)


def test_children_and_an_explicit_finalize(site):
    assert succeeded(site.run(Path(__file__).with_name("children.py"))).count("finished") == 4


def test_a_64_mb_dev_shm_and_no_ptrace_rights(python):
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec setpriv --bounding-set -sys_ptrace "$@"'
    confined = ["unshare", "--map-root-user", "--mount", "--propagation", "private", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or run(*confined, "true").returncode:
        pytest.skip("mount namespaces are refused here")
    done = finish(start([*confined, *mpi_command(4, "-c", SUMS, python=python)], python), 90)
    succeeded(done)
    assert "cannot share memory" in done.stderr


def test_the_mpirun_of_another_mpi(python):
    other = open_mpi_python() if python == sys.executable else sys.executable
    *launcher, _ = mpi_command(2, python=other)
    done = run(*launcher, python, "-c", "import ringcoll; ringcoll.Communicator()", seconds=60)
    assert done.returncode and "start the job with the mpirun of that library" in done.stderr, done.stderr
