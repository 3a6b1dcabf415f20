"""The simulator and the bounds against closed forms."""

import json

import pytest

import ringcoll
from ringcoll.algorithms.catalogue import applicable, schedule_for
from ringcoll.cli import main
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.schedule.compression import Widths
from ringcoll.simulate import Simulator, count_rounds, lower_bound, simulate
from ringcoll.topology.loading import load_topology

M, B, LATENCY = 1 << 28, 50 * 2**30, 0.5e-6
DIES = "dies:8x2,bw=196GB/s,die_bw=270GB/s"


def seconds(algorithm, spec, size=M, collective="all_reduce"):
    topology = load_topology(spec)
    return simulate(schedule_for(algorithm, collective, topology), topology, size).seconds


def test_rings_take_their_steps():
    step = M / 16 / B + LATENCY
    assert seconds("ring", "ring:16") == pytest.approx(30 * step) == seconds("ring", "switch:16")
    assert seconds("ibing", "ring:16") == pytest.approx(15 * step)
    ring = load_topology("ring:16")
    assert [count_rounds(schedule_for(name, "all_reduce", ring), ring) for name in ("ring", "ibing")] == [30, 15]


def test_through_one_port_ibing_saves_only_latency():
    assert seconds("ibing", "switch:16") == pytest.approx(30 * M / 16 / B, rel=0.01)
    assert seconds("ibing", "switch:16", 16) == pytest.approx(15 * LATENCY, rel=0.01)


def test_dies():
    rates = [M / seconds(name, DIES) / 1e9 for name in ("ring", "dual_ring", "rail")]
    assert rates[:2] == pytest.approx([196 * 16 / 30, 2 * 196 * 16 / 30], rel=0.01)
    assert rates[1] < rates[2] <= M / lower_bound("all_reduce", load_topology(DIES), M) / 1e9 == pytest.approx(224)
    assert seconds("rail", DIES, 16 << 20) < seconds("dual_ring", DIES, 16 << 20)


@pytest.mark.parametrize("collective", ["gather", "scatter"])
def test_a_binomial_tree_takes_the_fewest_rounds_and_a_ring_needs_only_neighbours(collective):
    switch, ring = load_topology("switch:16"), load_topology("ring:16")
    assert count_rounds(schedule_for("tree", collective, switch), switch) == 4
    assert count_rounds(schedule_for("direct", collective, switch), switch) == 15
    assert count_rounds(schedule_for("ring", collective, ring), ring) == 15
    assert seconds("direct", "switch:16", collective=collective) == pytest.approx(15 / 16 * M / B + LATENCY)


@pytest.mark.parametrize("collective", ["scan", "exclusive_scan"])
def test_a_chain_overlaps_the_slices_of_a_scan(collective):
    assert seconds("ring", "switch:8", collective=collective) < 1.25 * M / B
    assert seconds("direct", "switch:8", collective=collective) >= 7 * M / B


def test_the_hierarchy_overlaps_its_phases():
    across = 2 * 3 / 16 * M / (B / 8)
    assert across < seconds("hierarchical", "hbd:4x4") < 1.1 * across < seconds("ring", "hbd:4x4") / 2


@pytest.mark.parametrize(("compress", "share"), [("bfloat16", 1 / 2), ("int8", 65 / 256)])
def test_compression_shortens_only_what_leaves_a_domain(compress, share):
    def predicted(spec, **options):
        return ringcoll.predict(spec, M, algorithms="ring", **options)[0].seconds

    assert predicted("ring:8,lat=0", compress=compress) == pytest.approx(share * 2 * 7 / 8 * M / B)
    assert predicted("hbd:1x4", compress=compress) == predicted("hbd:1x4")
    with pytest.raises(ValueError, match="not for sum of float32 in all_gather"):
        predicted("ring:8", collective="all_gather", compress=compress)


def test_partial_sums_of_16_bit_floats_are_twice_as_wide():
    ring = load_topology("ring:8,lat=0")
    wide = Simulator(schedule_for("ring", "all_reduce", ring), ring, Widths(partial=2)).predict(M).seconds
    assert wide == pytest.approx((1 + 2 * 6 + 7) * M / 8 / B)


@pytest.mark.parametrize(
    ("collective", "spec", "buffers"),
    [
        ("all_reduce", "mesh:4x4", 0.625),
        ("all_reduce", "torus:4x4", 30 / 64),
        ("all_reduce", "hbd:4x4", 3),
        ("all_reduce", "hbd:6+5+3+2", 4),
        ("all_gather", "mesh:4x4", 15 / 32),
        ("reduce_scatter", "switch:16", 15 / 16),
        ("gather", "switch:16", 15 / 16),
        ("scatter", "mesh:4x4", 15 / 32),
        ("scan", "switch:16", 1),
        ("exclusive_scan", "hbd:4x4", 2),
    ],
)
def test_bounds(collective, spec, buffers):
    assert lower_bound(collective, load_topology(spec), M) == pytest.approx(buffers * M / B, rel=1e-5)


@pytest.mark.parametrize("spec", ["ring:2", "ring:5", "switch:6", "dies:3x2", "mesh:3x3", "equimesh:3x4", "hbd:4+2+1"])
def test_no_prediction_beats_its_bound(spec):
    topology = load_topology(spec)
    for collective, entry in COLLECTIVES.items():
        root = (topology.size - 1) * (entry.rooted or entry.prefix)  # a scan must ignore it
        for name in applicable(collective, topology):
            simulator = Simulator(schedule_for(name, collective, topology, root), topology)
            for size in (0, 1 << 12, 1 << 26):
                bound = lower_bound(collective, topology, size, root)
                assert simulator.predict(size).seconds >= bound * (1 - 1e-9) > 0, (collective, name, size)


def test_the_command(capsys):
    assert main(["simulate", "--topology", "ring:16", "--algorithm", "ibing,auto", "--bytes", "256M", "--json"]) == 0
    ibing, auto = json.loads(capsys.readouterr().out)["results"]
    assert (ibing["algorithm"], ibing["bytes"], ibing["steps"]) == ("ibing", M, 15)
    assert ibing["bound_seconds"] <= auto["seconds"] <= 1.03 * ibing["seconds"]
