"""14 ranks on a K-hop ring whose node 3 is dead."""

import re

from oracle import assert_equal, inputs, reduced

import ringcoll
from ringcoll.algorithms.catalogue import applicable
from ringcoll.topology.loading import load_topology

SPEC = "khop:8x2,k=2,failed=3"


def test_every_all_reduce_is_right_and_uses_only_lit_links(everyones):
    arrays = inputs(14, 5003)
    with ringcoll.Communicator(topology=SPEC, emulate=True) as comm:
        for algorithm in applicable("all_reduce", load_topology(SPEC)):
            assert_equal(comm.all_reduce(arrays[comm.rank].copy(), algorithm=algorithm), reduced(arrays), algorithm)
        used = {link for links in everyones(comm.stats()["link_bytes"]) for link in links}
    pairs = {frozenset(map(int, re.findall(r"node(\d+)", link))) for link in used}
    optical = {pair for pair in pairs if len(pair) == 2}
    assert len(optical) >= 6
    assert optical <= set(map(frozenset, [(0, 1), (1, 2), (2, 4), (4, 5), (5, 6), (6, 7), (7, 0)]))
    assert not any(3 in pair for pair in pairs)
