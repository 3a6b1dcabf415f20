"""A job that loses a rank ends long before any timeout, says why, and leaves nothing behind."""

import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest
from launch import finish, mpirun

PROGRAM = Path(__file__).with_name("ending.py")
SOON = 30

# Each fate meets both MPIs, and both one host and two, in two launches and not four.
TWO_SITES = ("python", "site"), [("mpich", "one host"), ("openmpi", "two hosts")]
THE_OTHER_TWO = ("python", "site"), [("mpich", "two hosts"), ("openmpi", "one host")]


def comes_true(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def processes_that_mention(folder):
    """By their command lines, as the ranks of a cluster have other process numbers inside it."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            found += [path] if bytes(folder) in path.read_bytes() else []
    return found


def ending(site, fate, folder):
    """The finished job, once it is clear that nothing of it is left."""
    job = site.start(PROGRAM, fate, folder)
    comes_true(lambda: (folder / "ready").exists() or job.poll() is not None, 90)
    if fate == "interrupt" and job.poll() is None:
        os.killpg(job.pid, signal.SIGINT)
    done = finish(job, SOON)
    ranks = list(folder.glob("*.maps"))
    assert len(ranks) == 4, done.stderr
    assert comes_true(lambda: not processes_that_mention(folder), 10)
    segments = {name for rank in ranks for name in re.findall(r"/dev/shm/ringcoll\S+", rank.read_text())}
    assert not any(map(os.path.exists, segments))
    return done


@pytest.mark.parametrize(*TWO_SITES, indirect=True)
def test_an_uncaught_exception(site, tmp_path):
    done = ending(site, "raise", tmp_path)
    assert done.returncode and "KeyError: 'lost'" in done.stderr, done.stderr


@pytest.mark.parametrize(*THE_OTHER_TWO, indirect=True)
def test_an_early_exit(site, tmp_path):
    done = ending(site, "exit", tmp_path)
    assert done.returncode and re.search(r"all_reduce call \d: rank 3 \(host \S+\) exited", done.stderr), done.stderr


@pytest.mark.parametrize(*TWO_SITES, indirect=True)
def test_sigkill_on_a_rank(site, tmp_path):
    assert ending(site, "kill", tmp_path).returncode


@pytest.mark.parametrize(*THE_OTHER_TWO, indirect=True)
def test_ctrl_c(site, tmp_path):
    ending(site, "interrupt", tmp_path)


def test_a_thread_that_goes_on_does_not_keep_a_failed_job_alive(tmp_path):
    done = mpirun(4, PROGRAM, "raise beside a thread", tmp_path, seconds=SOON)
    assert done.returncode and "KeyError: 'lost'" in done.stderr, done.stderr


def test_an_exception_before_the_first_communicator(python):
    script = "from ringcoll import Communicator; from mpi4py import MPI; MPI.COMM_WORLD.rank and 1 / 0; Communicator()"
    done = mpirun(2, "-c", script, python=python, seconds=SOON)
    assert done.returncode and "ZeroDivisionError" in done.stderr, done.stderr
