import sys

from launch import mpirun, run, succeeded

from ringcoll.kernels import cache

SUM = "import numpy, ringcoll; assert ringcoll.Communicator(timeout=5).all_reduce(numpy.ones(1)) == {}"


def test_16_ranks_compile_a_damaged_cache_once_and_no_deadline_runs_meanwhile(tmp_path):
    damaged = tmp_path / "ringcoll" / cache.file_name()
    damaged.parent.mkdir(mode=0o700)
    damaged.write_bytes(b"\x7fELF" * 100)
    done = mpirun(16, "-c", SUM.format(16), NUMBA_CACHE_DIR=tmp_path)
    succeeded(done)
    assert done.stderr.count("compiling") == 1
    again = mpirun(2, "-c", SUM.format(2), NUMBA_CACHE_DIR=tmp_path)
    succeeded(again)
    assert "compiling" not in again.stderr


def test_a_cache_that_cannot_be_written_or_trusted_gives_way_to_the_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_compile", lambda: b"code")
    (tmp_path / "file").touch()
    (tmp_path / "open" / "ringcoll").mkdir(parents=True)
    (tmp_path / "open" / "ringcoll").chmod(0o777)
    for name in ("file", "open"):
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / name))
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / f"temporary-{name}"))
        assert cache._object_code() == b"code"
        assert [cache.read(path) for path in tmp_path.glob(f"temporary-{name}/*/*.o")] == [b"code"]


def test_importing_ringcoll_loads_nothing_heavy():
    script = "import sys, ringcoll; print([m for m in ('mpi4py', 'numba', 'llvmlite', 'torch') if m in sys.modules])"
    assert succeeded(run(sys.executable, "-c", script)).strip() == "[]"
