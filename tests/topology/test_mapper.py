import json
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringcoll.cli import main
from ringcoll.errors import TopologyError
from ringcoll.topology.graph import hops
from ringcoll.topology.loading import load_topology
from ringcoll.topology.mapper import restrict
from ringcoll.topology.routes import crossings

SPECS = ["ring:12", "switch:12", "dies:6x2", "mesh:3x4", "equimesh:4x3", "hbd:3x4", "hbd:6+3+2+1"]


def by_name(topology):
    names = topology.nodes
    links = Counter((names[link.source], names[link.target], *link[2:]) for link in topology.links)
    return links, dict(zip(names, topology.domains)), [names[rank] for rank in topology.ring]


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(SPECS), st.lists(st.sampled_from("abcdef"), min_size=12, max_size=12))
def test_placing_only_relabels_and_never_scatters_hosts_more(spec, hosts):
    plain, placed = load_topology(spec), load_topology(spec, hosts)
    assert by_name(placed) == by_name(plain)
    assert len(set(zip(hosts, placed.domains))) <= len(set(zip(hosts, plain.domains)))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=6), st.randoms())
def test_hosts_as_large_as_the_domains_get_one_each(sizes, random):
    hosts = [f"host{index}" for index, size in enumerate(sizes) for _ in range(size)]
    random.shuffle(hosts)
    placed = load_topology("hbd:" + "+".join(map(str, sizes)), hosts)
    assert len(set(zip(hosts, placed.domains))) == len(sizes)


@pytest.mark.parametrize(
    ("spec", "hosts", "pieces"),
    [("dies:8x2", "abcd" * 4, 8), ("hbd:2x6", "abcdeabcdeaa", 5), ("hbd:2x7", "aaabbbccddeeff", 6)],
)
def test_hosts_are_cut_no_more_than_they_must_be(spec, hosts, pieces):
    assert len(set(zip(hosts, load_topology(spec, hosts).domains))) == pieces


def test_a_host_gets_one_stretch_of_a_flat_ring():
    hosts = "abcd" * 4
    assert sum(hosts[a] != hosts[b] for a, b in hops(load_topology("mesh:4x4", hosts).ring)) == 4


@pytest.mark.parametrize("spec", SPECS)
def test_one_host_keeps_rank_order(spec):
    assert load_topology(spec, "a" * 12).nodes == load_topology(spec).nodes


def test_the_rank_count_must_fit():
    with pytest.raises(TopologyError, match="has 16 ranks, but 3 are running"):
        load_topology("mesh:4x4", "aab")


def test_restrict_keeps_the_other_devices_as_relays():
    part = restrict(load_topology("mesh:3x3"), [8, 0])
    assert (part.size, part.nodes[:2], part.ring) == (2, ("row2.column2", "row0.column0"), (1, 0))
    assert sum(share for _, share in crossings(part, 0, 1)[0]) == 4
    with pytest.raises(ValueError, match="different ranks"):
        restrict(part, [0, 0])


def test_the_mapper_loads_no_graph_library():
    code = "import sys, ringcoll.topology.loading as m; m.load_topology('mesh:3x3', 'abc' * 3); print(*sys.modules)"
    assert not {"networkx", "scipy"} & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_the_map_command(capsys):
    assert main(["map", "--topology", "dies:2x2", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [rank["domain"] for rank in result["ranks"]] == [0, 0, 1, 1]
    assert result["groups"] == [[0, 1, 2, 3]]
    assert main(["map", "--topology", "mesh:2x2"]) == 0
    assert "Ring: 0 1 3 2" in capsys.readouterr().out
    assert main(["map"]) == 0
    assert main(["map", "--topology", "mesh:2x"]) == 2
