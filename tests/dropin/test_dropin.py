"""The mpi4py drop-in, and whole programs under `ringcoll.run`."""

import sys

import pytest
from launch import ROOT, mpirun, on_ranks, run, succeeded

RUN = ("-m", "ringcoll.run")


@pytest.fixture
def script(tmp_path):
    def write(text):
        (tmp_path / "program.py").write_text(text)
        return tmp_path / "program.py"

    return write


@pytest.mark.parametrize("ranks", [2, 3])
def test_same_results_as_mpi(ranks):
    on_ranks(ranks, "test_dropin.py", seconds=90)


def test_the_solver_runs_unchanged():
    solver = ROOT / "examples" / "conjugate_gradient.py"
    plain, fast = mpirun(2, solver, 25), mpirun(2, *RUN, "--summary", solver, 25)
    assert float(succeeded(fast).split()[-1]) == pytest.approx(float(succeeded(plain).split()[-1]), rel=1e-9)
    assert "Allreduce" in fast.stderr and fast.stderr.count("1 fell through to MPI") == 1


SURROUNDINGS = """
import sys, __main__
print(sys.argv, sys.path[0], __name__, __file__, __package__, vars(__main__) is globals(), "mpi4py.MPI" in sys.modules)
"""


def test_a_program_sees_what_python_shows_it(script):
    path = script(SURROUNDINGS)
    for program in ([path], ["-m", "program"]):
        arguments = [*program, "--summary", "--", "-m", "x"]
        plain, fast = (run(sys.executable, *how, *arguments, PYTHONPATH=path.parent) for how in ((), RUN))
        assert succeeded(fast) == succeeded(plain)
    assert run(sys.executable, *RUN, "absent.py").returncode == 2


OWN_START = """
import pickle, mpi4py, numpy as np
mpi4py.rc(initialize=False, finalize=False)
from mpi4py import MPI
world = MPI.COMM_WORLD
assert not MPI.Is_initialized() and pickle.loads(pickle.dumps(world)) is world
MPI.Init_thread(MPI.THREAD_FUNNELED)
world.Dup().Bcast(np.ones(3))
MPI.Finalize()
"""
RINGCOLL_FIRST = """
import ringcoll, numpy as np
ringcoll.Communicator().barrier()
from mpi4py.MPI import *
COMM_WORLD.Bcast(np.ones(3))
"""


@pytest.mark.parametrize("text", [OWN_START, RINGCOLL_FIRST], ids=["by hand", "through ringcoll"])
def test_other_ways_to_start_mpi(script, text):
    done = mpirun(2, *RUN, "--summary", script(text), seconds=60)
    succeeded(done)
    assert done.stderr.count("1 calls accelerated") == 1


FAILING = """
import sys, time
from mpi4py import MPI
if MPI.COMM_WORLD.rank == 1:
    {}
MPI.COMM_WORLD.{}
"""


@pytest.mark.parametrize(
    ("fault", "wait", "cause", "variables"),
    [
        ("1 / 0", "Barrier()", "ZeroDivisionError", {}),
        ("sys.exit(3)", "recv(source=1)", "rank 1 ends the job with SystemExit(3)", {}),
        ("time.sleep(100)", "Barrier()", "CollectiveTimeout", {"RINGCOLL_TIMEOUT": 1}),
    ],
)
def test_one_failure_ends_the_job(script, fault, wait, cause, variables):
    done = mpirun(2, *RUN, script(FAILING.format(fault, wait)), seconds=40, **variables)
    assert done.returncode != 0 and cause in done.stderr


def test_a_failure_before_mpi_starts_ends_the_job(script):
    text = "import os\nassert os.environ.get('PMI_RANK', '1') != '1', 'no input'\n" + FAILING.format("0", "Barrier()")
    done = mpirun(2, *RUN, script(text), seconds=40)
    assert done.returncode != 0 and "no input" in done.stderr
