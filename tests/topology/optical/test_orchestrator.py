import json
import random
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringcoll.cli import main
from ringcoll.topology.graph import hops
from ringcoll.topology.optical.khop import stretches
from ringcoll.topology.optical.orchestrator import greedy, least_cross_rack, measure, orchestrate
from ringcoll.topology.optical.racks import Racks
from ringcoll.topology.specs import parse_optical


def domain(nodes, per_node, k, failed=()):
    return parse_optical(f"khop:{nodes}x{per_node},k={k},failed={'+'.join(map(str, failed))}")


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(8, 60), st.integers(2, 4), st.integers(1, 3), st.integers(1, 5), st.data())
def test_rings_are_disjoint_and_can_be_lit(nodes, per_node, k, rack_nodes, data):
    optical = domain(nodes, per_node, k, data.draw(st.sets(st.integers(0, nodes - 1), max_size=7)))
    sizes = [len(stretch) * per_node for stretch in stretches(optical)]
    tp = data.draw(st.integers(1, min(max(sizes), 12)))
    wanted = data.draw(st.integers(1, sum(size // tp for size in sizes)))
    job = optical, Racks(nodes, rack_nodes, 4), tp, wanted * tp / (nodes * per_node)
    plan = orchestrate(*job)
    assert list(map(len, plan.rings)) == [tp] * wanted
    assert len({rank for ring in plan.rings for rank in ring}) == tp * wanted
    assert plan.cross_rack <= greedy(*job).cross_rack
    assert tp % per_node or plan.cross_rack >= least_cross_rack(*job[:3], wanted)
    neighbours = defaultdict(set)
    for ring in plan.rings:
        for a, b in hops([optical.devices[rank][0] for rank in ring]):
            assert optical.reaches(a, b) or optical.reaches(b, a)
            neighbours[a] |= {b} - {a}
    assert all(len(found) <= 2 for found in neighbours.values())


def test_the_measure():
    plan = measure(domain(8, 1, 2), Racks(8, 2, 2), [(0, 1), (4, 6), (2, 3)], 2)
    assert (plan.waste, plan.cross_rack, plan.cross_aggregation) == (0.25, 0.5, 0.5)


def test_a_healthy_fabric_aligns_fully():
    plan = orchestrate(domain(64, 4, 2), Racks(64), 16)
    assert (len(plan.rings), plan.waste, plan.cross_rack) == (16, 0, 0)


def test_a_large_job_comes_near_the_bound():
    job = domain(2048, 4, 3, random.Random(0).sample(range(2048), 143)), Racks(2048), 32
    plan = orchestrate(*job, 0.85)
    assert 0.05 < least_cross_rack(*job, len(plan.rings)) <= plan.cross_rack < 0.07


def test_the_command_plans_a_split_line(capsys):
    command = ["map", "--topology", "khop:10x2,k=2,failed=2+3+7+8", "--tp", "4"]
    assert main([*command, "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert sorted(plan["groups"]) == [[4, 6, 7, 5], [10, 0, 1, 11]]
    assert (len(plan["ranks"]), plan["waste"], plan["greedy"]["waste"]) == (12, 0.2, 0.2)
    assert main(command) == 0
    assert "greedy" in capsys.readouterr().out
    assert main([*command, "--job-share", "50%"]) == 2
    assert "at most 40%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spec", "groups"), [("hbd:5+3+4", [[0, 1, 2, 3], [8, 9, 10, 11]]), ("dies:3x2", [[0, 1, 2, 3]])]
)
def test_other_kinds_cut_their_domains(capsys, spec, groups):
    assert main(["map", "--topology", spec, "--tp", "4", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["groups"] == groups


@pytest.mark.parametrize("flags", ["--tp 9", "--job-share 0.5", "--tp 2 --rack-nodes 2"])
def test_impossible_jobs(flags):
    assert main(["map", "--topology", "ring:8", *flags.split()]) == 2
