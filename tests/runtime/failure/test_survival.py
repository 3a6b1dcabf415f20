from pathlib import Path

import pytest
from launch import ROOT, mpirun, open_mpi_python, succeeded


@pytest.mark.parametrize("transport", ["auto", "mpi"], ids=["memory", "messages"])
@pytest.mark.alone
def test_seven_ranks_go_on_after_a_sigkill(transport):
    script, flags = ROOT / "examples" / "survive.py", ["--with-ft", "ulfm"]
    done = mpirun(8, script, python=open_mpi_python(), flags=flags, RINGCOLL_TRANSPORT=transport)
    assert "rank 3 (host" in done.stdout, done
    assert "300 right sums; the last was over ranks 0, 1, 2, 4, 5, 6, 7" in done.stdout, done
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("case", "expected"), [("death", ["skips"] * 3), ("none", ["waits"] * 4)])
def test_finalize_leaves_the_launcher_out_only_after_a_death(case, expected):
    script = Path(__file__).with_name("survivors.py")
    done = mpirun(4, script, case, python=open_mpi_python(), flags=["--with-ft", "ulfm"])
    assert succeeded(done).split() == expected, done
