from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringcoll.errors import TopologyError
from ringcoll.topology.embedding import reachable
from ringcoll.topology.graph import hops
from ringcoll.topology.loading import load_topology
from ringcoll.topology.mapper import restrict, without
from ringcoll.topology.nesting import nest


def lit(topology):
    return {link[:2] for link in topology.links if not link.switch_seconds}


def assert_lit_rule(topology):
    optical, neighbours = topology.optical, defaultdict(set)
    assert topology.nodes == tuple(map(optical.name, optical.devices))
    for source, target in lit(topology):
        a, b = optical.devices[source][0], optical.devices[target][0]
        assert min((a - b) % optical.nodes, (b - a) % optical.nodes) <= optical.k
        neighbours[a] |= {b} - {a}
    assert all(len(nodes) <= 2 for nodes in neighbours.values())
    assert sorted(reachable(lit(topology))) == list(range(len(topology.nodes)))
    assert sorted(topology.ring) == list(range(topology.size))


def test_the_ring_goes_out_and_back():
    assert load_topology("khop:3x4").ring == (0, 1, 4, 5, 8, 9, 10, 11, 6, 7, 2, 3)
    assert lit(load_topology("khop:5x1,failed=2")) == lit(load_topology("ring:4"))


def test_the_line_starts_after_a_long_gap():
    fabric = load_topology("khop:8x2,k=2,failed=3+4")
    assert [fabric.domains[rank][0] for rank in fabric.ring[:6]] == [5, 6, 7, 0, 1, 2]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.booleans(), min_size=1, max_size=10).filter(any), st.integers(1, 5), st.integers(1, 3), st.data())
def test_lit_links(healthy, per_node, k, data):
    failed = "+".join(str(node) for node, alive in enumerate(healthy) if not alive)
    spec = f"khop:{len(healthy)}x{per_node},k={k},failed={failed}"
    gaps = sum(alive and not any((healthy * 4)[node + 1 : node + 1 + k]) for node, alive in enumerate(healthy))
    if gaps > 1:
        with pytest.raises(TopologyError, match=f"into {gaps} stretches"):
            load_topology(spec)
        return
    fabric = load_topology(spec)
    assert fabric.size == sum(healthy) * per_node
    assert_lit_rule(fabric)
    if per_node > 1 or not gaps:
        assert lit(fabric) >= {*hops(fabric.ring), *hops(fabric.ring[::-1])}
    if fabric.size > 1 and not gaps:
        shuffled = restrict(fabric, data.draw(st.permutations(range(fabric.size))))
        if per_node > 1:
            survivors = without(shuffled, [0])
            assert survivors.nodes == shuffled.nodes[1:]
            assert_lit_rule(survivors)
            assert lit(survivors) >= set(hops(survivors.ring))


def test_without_relights_round_a_node():
    survivors = without(load_topology("khop:8x2"), [6, 7])
    fresh = load_topology("khop:8x2,failed=3")
    assert (survivors.links, survivors.ring, survivors.optical.failed) == (fresh.links, fresh.ring, [3])
    with pytest.raises(TopologyError, match="failed nodes 1 and 4 split"):
        without(load_topology("khop:6x1,k=1,failed=1"), [3])
    with pytest.raises(ValueError, match="leave at least one"):
        without(fresh, range(14))
    assert without(load_topology("ring:4"), [1]).nodes == ("device0", "device2", "device3", "device1")


def test_binary_cabling_is_dark_and_shares_a_transceiver():
    fabric = load_topology("khop:8x2,cabling=binary,switch_time=60us")
    dark = [link for link in fabric.links if link.switch_seconds]
    assert {link[:2] for link in dark} == {(rank, rank ^ bit) for rank in range(16) for bit in (2, 4, 8)}
    assert all(link.ports == (link.source,) and link.switch_seconds == pytest.approx(60e-6) for link in dark)
    assert lit(fabric) == lit(load_topology("khop:8x2"))
    for nested in nest(load_topology("switch:2"), fabric), nest(fabric, load_topology("switch:2")):
        assert sum(link.switch_seconds > 0 for link in nested.links) == 2 * len(dark)


def test_restrict_keeps_the_device_order():
    fabric = restrict(load_topology("khop:4x1"), [2, 0, 3, 1])
    assert fabric.order == (1, 3, 0, 2)
    assert restrict(fabric, [0, 1, 2]).order == (1, 0, 2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("khop:8x2,failed=0+7+3+4", "nodes 3-4 and 7-0 split.*k=3"),
        ("khop:8x2,failed=8", "from 0 to 7"),
        ("khop:2x2,failed=0+1", "no node is left"),
        ("khop:8x2,k=0", "k: '0'"),
        ("khop:8x17", "limit of 16"),
        ("khop:8x2,cabling=star", "use khop or binary"),
        ("khop:6x2,cabling=binary", "power of two"),
        ("khop:8x2,cabling=binary,failed=1", "every node healthy"),
    ],
)
def test_bad_specs(spec, message):
    with pytest.raises(TopologyError, match=message):
        load_topology(spec)
