"""XTree is right on any connected graph, and as fast as its bounds and the published figures ask."""

import os
import subprocess
import sys
from random import Random

import pytest
from fabrics import graph

from ringcoll.algorithms import xtree
from ringcoll.algorithms.catalogue import schedule_for
from ringcoll.errors import ScheduleError
from ringcoll.schedule import Group, Program, Span
from ringcoll.schedule.verify import prove
from ringcoll.simulate import Simulator, count_rounds, lower_bound, simulate
from ringcoll.topology import Topology
from ringcoll.topology.graph import Link, Port
from ringcoll.topology.specs import DEFAULT_WIRE, parse_spec

COLLECTIVES = ["all_gather", "reduce_scatter", "all_reduce"]
GIB = 2**30


def seconds(collective: str, topology: Topology, size_bytes: int = GIB, chunks: int | None = None) -> float:
    return simulate(schedule_for("xtree", collective, topology, chunks=chunks), topology, size_bytes).seconds


def rounds(spec: str, collective: str = "all_gather") -> int:
    topology = parse_spec(spec)
    return count_rounds(schedule_for("xtree", collective, topology, chunks=4), topology)


@pytest.mark.parametrize("collective", COLLECTIVES)
@pytest.mark.parametrize("spec", ["switch:2", "switch:7", "hbd:4+3+1", "dies:3x2", "ring:5", "equimesh:3x4", "host"])
def test_proves_on_each_kind(spec, collective):
    prove(schedule_for("xtree", collective, parse_spec(spec, hosts=list("abacab"))))


@pytest.mark.parametrize("seed", range(40))
def test_proves_on_one_way_multigraphs_with_relays_ports_and_unequal_rates(seed):
    random = Random(seed)
    size, relays = random.randint(2, 7), random.randint(0, 3)
    cycle = random.sample(range(size + relays), size + relays)
    ends = [*zip(cycle, cycle[1:] + cycle[:1]), *(random.sample(cycle, 2) for _ in range(random.randint(0, 12)))]
    links = [Link(a, b, random.choice([1e8, 7e8, 1e9, 5e10]), 1e-6, random.choice([(), (), (0,)])) for a, b in ends]
    topology = graph(size, links, relays, (Port("shared", 2e9),))
    for collective in COLLECTIVES:
        prove(schedule_for("xtree", collective, topology, chunks=random.randint(1, 3)))


def test_runs_on_subgroups():
    def in_halves(program: Program, group: Group, data: Span) -> None:
        xtree.all_reduce(program, group.subgroup(r for r in range(6) if r % 2 == program.rank % 2), data)
        xtree.all_reduce(program, group.subgroup(r for r in range(6) if r // 2 == program.rank // 2), data)

    prove(schedule_for(in_halves, "all_reduce", parse_spec("mesh:2x3")))


@pytest.mark.parametrize(
    ("spec", "steps"),
    {
        **{"equimesh:3x3": 8, "equimesh:4x4": 15, "equimesh:5x5": 24, "equimesh:4x6": 23, "equimesh:6x6": 35},
        **{"equimesh:8x8": 64, "mesh:4x4": 30, "mesh:5x5": 48, "mesh:8x8": 126},
    }.items(),
)
def test_all_gather_steps(spec, steps):
    assert rounds(spec) <= steps


@pytest.mark.parametrize("collective", ["all_gather", "reduce_scatter"])
@pytest.mark.parametrize(("spec", "bound"), [("equimesh:3x5", 14), ("torus:4x5", 19), ("mesh:3x7", 40)])
def test_other_grids_are_within_a_step_of_the_bound(spec, bound, collective):
    assert bound <= rounds(spec, collective) <= bound + 1


@pytest.mark.parametrize(
    ("spec", "chunks", "size_bytes", "microseconds"),
    [
        ("mesh:5x5,bw=50GiB/s,lat=0.5us", 1, GIB, 9606),
        ("mesh:10x10,bw=100GiB/s,lat=1us", 2, GIB, 5049),
        ("mesh:7x12,bw=100GiB/s,lat=1us", 3, 4 * GIB, 19966.27),
    ],
)
def test_matches_tacos(spec, chunks, size_bytes, microseconds):
    assert seconds("all_gather", parse_spec(spec), size_bytes, chunks) * 1e6 <= microseconds


def test_equimesh_nearly_halves_the_all_gather():
    assert seconds("all_gather", parse_spec("mesh:4x4")) >= 1.8 * seconds("all_gather", parse_spec("equimesh:4x4"))


@pytest.mark.parametrize("size_bytes", [64 * 2**20, GIB])
def test_all_reduce_overlaps_its_phases(size_bytes):
    in_buffers = seconds("all_reduce", parse_spec("mesh:4x4"), size_bytes) * DEFAULT_WIRE.bytes_per_second / size_bytes
    assert 0.625 <= in_buffers <= 0.75


@pytest.mark.parametrize("collective", COLLECTIVES)
@pytest.mark.parametrize("spec", ["switch:8", "hbd:4x4", "dies:4x2"])
def test_stays_near_the_bound_off_grids(spec, collective):
    topology = parse_spec(spec)
    assert 1 <= seconds(collective, topology) / lower_bound(collective, topology, GIB) <= 1.4


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_avoids_a_very_slow_link(collective):
    ring = [Link(r, (r + 1) % 6, 1e9, 0.0) for r in range(6)]
    topology = graph(6, [*ring, Link(0, 3, 1e6, 0.0)])
    assert Simulator(schedule_for("xtree", collective, topology), topology).link_loads()[-1] == 0


@pytest.mark.parametrize(("spec", "chunks"), [("mesh:32x32", None), ("switch:400", None), ("mesh:4x4", 10**9)])
def test_refuses_what_would_take_minutes(spec, chunks):
    with pytest.raises(ScheduleError, match="too long"):
        schedule_for("xtree", "all_gather", parse_spec(spec), chunks=chunks)


def test_every_process_grows_the_same_trees():
    script = (
        "from ringcoll.algorithms.catalogue import schedule_for\n"
        "from ringcoll.topology.specs import parse_spec\n"
        f"for c in {COLLECTIVES}: print(schedule_for('xtree', c, parse_spec('equimesh:3x3')).programs)"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
