from collections import Counter
from itertools import permutations

import pytest
from fabrics import cables, graph, random_graph

from ringcoll import load_topology, predict
from ringcoll.topology.mapper import restrict
from ringcoll.topology.routes import crossings


def shares(topology, source, target):
    found = Counter()
    for link, share in crossings(topology, source, target)[0]:
        found[topology.links[link][:2]] += share
    return found


@pytest.mark.parametrize("seed", range(20))
def test_a_route_is_a_flow_of_one_message(seed):
    topology = random_graph(seed)
    for source, target in permutations(range(topology.size), 2):
        balance = [0.0] * len(topology.nodes)
        for (a, b), share in shares(topology, source, target).items():
            balance[a], balance[b] = balance[a] - share, balance[b] + share
        assert balance == pytest.approx([(node == target) - (node == source) for node in range(len(balance))])


def test_parallel_links_and_spines_share_by_their_rates():
    assert [share for _, share in crossings(graph(2, cables((0, 1, 10), (0, 1, 30))), 0, 1)[0]] == [0.25, 0.75]
    clos = graph(2, cables((0, 2, 50), (1, 3, 50), (2, 4, 400), (3, 4, 300), (2, 5, 100), (3, 5, 100)), switches=4)
    assert (shares(clos, 0, 1)[2, 4], shares(clos, 0, 1)[2, 5]) == pytest.approx((0.75, 0.25))


def test_a_fast_way_round_beats_a_slow_link_but_not_an_equal_one():
    assert shares(graph(3, cables((0, 1, 1), (0, 2, 100), (2, 1, 100))), 0, 1) == {(0, 2): 1, (2, 1): 1}
    assert shares(graph(3, cables((0, 1, 50), (0, 2, 100), (2, 1, 100))), 0, 1) == {(0, 1): 1}


def test_a_message_stays_in_its_domain_also_in_a_part_of_the_fabric():
    whole = load_topology("hbd:2x2,cross_bw=40GiB/s")
    assert shares(whole, 0, 1) == {(0, 4): 1, (4, 1): 1}
    assert crossings(restrict(whole, [3, 2]), 0, 1) == crossings(whole, 3, 2)


def test_many_spines_carry_what_one_wide_one_does():
    many, one = (predict(f"fattree:4x8,spines={n}", "1G", collective="all_to_all", algorithms="direct") for n in (8, 1))
    assert many[0].seconds == pytest.approx(one[0].seconds) == pytest.approx(one[0].bound_seconds, rel=1e-3)
