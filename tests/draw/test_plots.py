import json

import pytest
from launch import mpirun, succeeded

from ringcoll.cli import main

SIMULATE = ["simulate", "--topology", "ring:4", "--algorithm", "ring,auto", "--bytes", "1M", "--json"]
BENCH = ["-m", "ringcoll.bench", "-b", "1K", "-e", "8K", "-n", "1"]


def has_label(path, text):
    """matplotlib draws an SVG's text as outlines, each after a comment that holds it."""
    return f"<!-- {text}" in path.read_text()


def test_simulate_plots_a_sweep_and_prints_the_same(tmp_path, capsys):
    path = tmp_path / "a.svg"
    assert main(SIMULATE) == main([*SIMULATE, "--plot", str(path)]) == 0
    without, with_plot = map(json.loads, capsys.readouterr().out.splitlines())
    assert without == with_plot
    assert all(has_label(path, text) for text in ("simulated", "ring", "auto", "bound", "1 MiB", "4 KiB"))


@pytest.mark.parametrize(
    ("flags", "shown", "absent"),
    [
        ("--algorithm ring,mpi", ("measured", "ring", "mpi"), "bound"),
        ("--algorithm ring --topology ring:2 --emulate", ("emulated", "ring", "bound"), "mpi"),
    ],
)
def test_the_benchmark_plots(tmp_path, flags, shown, absent):
    path = tmp_path / "a.svg"
    succeeded(mpirun(2, *BENCH, *flags.split(), "--plot", path))
    assert all(has_label(path, text) for text in shown)
    assert not has_label(path, absent)


def test_a_bad_path_is_refused_before_the_run(tmp_path, capsys):
    assert main([*SIMULATE, "--plot", str(tmp_path / "a.gif")]) == 2
    assert not capsys.readouterr().out
    done = mpirun(2, *BENCH, "--plot", tmp_path / "missing" / "a.png")
    assert (done.returncode, done.stderr.count("cannot write"), "[1/" in done.stderr) == (2, 1, False)
