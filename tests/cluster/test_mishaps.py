"""Lost packets, a silent host, a cut link and a dead rank, under each launcher and carrier."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from cluster_launch import on_cluster, under_torchrun

PROGRAM = Path(__file__).with_name("mishaps.py")
SECONDS = 1.5 + 4  # the timeout, and the time to ask the other ranks where they are


@pytest.mark.parametrize("carrier", ["MPI", "libfabric", "Gloo"])
def test_each_mishap_is_named_in_time(tmp_path, carrier):
    if carrier == "MPI":
        done = on_cluster("a:2\nb:1\n", PROGRAM, tmp_path, seconds=90)
    elif not find_spec("torch").origin:
        pytest.skip("PyTorch is not installed")
    else:
        library = "none" if carrier == "Gloo" else ""
        done = under_torchrun("--monitor-interval", 2, PROGRAM, tmp_path, RINGCOLL_LIBFABRIC=library)
    files = sorted(tmp_path.glob("*.json"))
    assert len(files) == 3, done.stderr
    *others, victim = (json.loads(file.read_text()) for file in files)
    assert victim["dropped"] > 0 and victim["carrier"] == carrier
    assert "waiting for ranks 0-1" in victim["cut"][0] and victim["cut"][1] < SECONDS
    for outcomes in others:
        assert outcomes["wrong"] == 0
        for mishap in ("silence", "cut"):
            error, seconds = outcomes[mishap]
            assert (
                error.startswith("CollectiveTimeout") and "waiting for rank 2 (host b)" in error and seconds < SECONDS
            )
        assert carrier == "MPI" or "rank 2 (host b) died" in outcomes["death"][0]
