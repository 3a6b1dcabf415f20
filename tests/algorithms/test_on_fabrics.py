"""Swing, and the hierarchy on unequal domains."""

import pytest

from ringcoll import load_topology, predict
from ringcoll.algorithms.catalogue import schedule_for
from ringcoll.schedule.verify import prove

GRIDS = ["torus:4x4", "torus:2x6", "torus:2x4x2", "mesh:4x6", "hypercube:3", "torus:3x4", "mesh:4x4,failed=5"]


@pytest.mark.parametrize("spec", [*GRIDS, *(f"ring:{size}" for size in (2, 3, 6, 7, 10, 12, 14, 18))])
def test_swing_is_proved(spec):
    for collective in ("all_reduce", "reduce_scatter", "all_gather"):
        prove(schedule_for("swing", collective, load_topology(spec)))


def test_swing_drives_every_port_of_a_torus():
    (result,) = predict("torus:4x4x4", "1G", algorithms="swing")
    assert result.steps == 12 and result.seconds < 1.005 * result.bound_seconds


@pytest.mark.parametrize("shape", ["6+5+3+2", "4+3+1", "8+2+2+2", "3+3+2+2+1", "7+1"])
def test_the_hierarchy_weighs_unequal_domains(shape):
    prove(schedule_for("hierarchical", "all_reduce", load_topology(f"hbd:{shape}")))
    (result,) = predict(f"hbd:{shape}", "1G", algorithms="hierarchical")
    assert result.bound_seconds / result.seconds > 0.85


def test_the_hierarchy_halves_across_many_domains():
    prove(schedule_for("hierarchical", "all_reduce", load_topology("hbd:19x2")))
    (result,) = predict("dgx-h100:24", "1G", algorithms="hierarchical")
    assert result.bound_seconds / result.seconds > 0.9
