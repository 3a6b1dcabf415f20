import json
import os
import sys

from launch import open_mpi_python, run

from ringcoll.cli import doctor
from ringcoll.kernels import cache
from ringcoll.runtime.team.cores import Quota


def findings(python=sys.executable, **variables):
    done = run(python, "-m", "ringcoll", "doctor", "--json", **variables)
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return report["ok"], {finding["check"]: finding for finding in report["checks"]}


def path_of(python):
    return f"{os.path.dirname(python)}{os.pathsep}{os.defpath}"


def test_a_sound_set_up(python):
    ok, found = findings(python, PATH=path_of(python))
    assert ok and list(found) == ["mpi", "mpirun", "shared memory", "cores", "kernel cache"]
    assert found["mpirun"]["status"] == "ok"


def test_the_mpirun_of_another_mpi():
    ok, found = findings(PATH=path_of(open_mpi_python()))
    assert not ok and os.path.dirname(sys.executable) in found["mpirun"]["fix"]


def test_no_mpi(tmp_path):
    done = run(sys.executable, "-m", "ringcoll", "doctor", MPI4PY_LIBMPI=tmp_path / "libmpi.so")
    assert done.returncode == 1 and ".[mpich]" in done.stdout and "kernel cache" in done.stdout


def test_a_quota_below_the_mask(monkeypatch):
    monkeypatch.setattr(doctor, "find_quota", lambda: Quota(0.5))
    assert doctor._cores().status == "warning"


def test_a_cache_that_is_empty_damaged_or_out_of_reach(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert doctor._kernel_cache().detail.startswith("empty")
    (tmp_path / "ringcoll").mkdir(mode=0o700)
    (tmp_path / "ringcoll" / cache.file_name()).write_bytes(b"\x7fELF")
    assert doctor._kernel_cache().detail.startswith("damaged")
    (tmp_path / "ringcoll").chmod(0o777)
    assert "NUMBA_CACHE_DIR" in doctor._kernel_cache().fix
