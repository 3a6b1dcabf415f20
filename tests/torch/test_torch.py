"""Launches the PyTorch backend's tests and its example."""

import sys
from importlib.util import find_spec

import pytest
from launch import ROOT, mpirun, on_ranks, run, succeeded

# Where PyTorch is absent, its name finds this folder, which has no origin.
pytestmark = pytest.mark.skipif(not find_spec("torch").origin, reason="PyTorch is not installed")

EXAMPLE = ROOT / "examples" / "ddp_training.py"


def test_every_call():
    on_ranks(3, "test_torch.py", seconds=150, GLOO_SOCKET_IFNAME="lo")


def test_ddp_trains_as_on_gloo():
    lines = succeeded(mpirun(4, EXAMPLE, "--compare", GLOO_SOCKET_IFNAME="lo")).splitlines()
    printed = {name: values.split() for name, _, values in (line.partition(":") for line in lines)}
    ours, gloo = ([float(loss) for loss in printed[f"{backend} losses"]] for backend in ("ringcoll", "gloo"))
    assert ours == pytest.approx(gloo, rel=1e-5)
    assert ours[-1] < ours[0] / 2
    assert printed["ringcoll weights"] == printed["ringcoll weights"][:1] * 4


def test_torchrun_is_refused_with_the_line_to_use():
    done = run(sys.executable, EXAMPLE, "--steps", 3, RANK=1, WORLD_SIZE=4, LOCAL_RANK=1)  # as torchrun starts a rank
    assert done.returncode != 0
    assert f"mpirun -n 4 python {EXAMPLE} --steps 3" in done.stderr


def test_ringcoll_itself_needs_no_torch():
    script = "import sys; sys.modules['torch'] = None; import ringcoll; print('imported'); import ringcoll.torch"
    done = run(sys.executable, "-c", script)
    assert done.stdout == "imported\n"
    assert "`torch` extra" in done.stderr
