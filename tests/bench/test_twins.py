import sys

from launch import ROOT, run, succeeded


def test_the_examples_print_the_checksums_of_their_twins():
    """The script fails if they differ."""
    table = succeeded(run(sys.executable, ROOT / "bench" / "twins.py", "--ranks", 3, "--rounds", 1, 30, 100))
    assert "sample_sort" in table and "particles" in table
