from collections import Counter
from itertools import product

import pytest

from ringcoll.errors import TopologyError
from ringcoll.topology.graph import hops
from ringcoll.topology.routes import crossings
from ringcoll.topology.specs import parse_spec

SHAPES = list(product(range(1, 10), repeat=2))


def pairs(topology):
    return Counter((link.source, link.target) for link in topology.links)


@pytest.mark.parametrize("kind", ["mesh", "torus", "equimesh"])
def test_a_grids_ring_follows_links_and_shares_none(kind):
    for rows, columns in SHAPES:
        grid = parse_spec(f"{kind}:{rows}x{columns}")
        assert sorted(grid.ring) == list(range(rows * columns))
        no_cycle = kind == "mesh" and grid.size > 2 and (grid.size % 2 == 1 or min(rows, columns) == 1)
        assert len(set(hops(grid.ring)) - set(pairs(grid))) == no_cycle
        both_ways = kind != "equimesh" and min(rows, columns) > 1 and (rows, columns) != (3, 3)
        used = Counter()
        for hop in hops(grid.ring) + hops(grid.ring[::-1]) * both_ways:
            used.update(dict(crossings(grid, *hop)[0]))
        assert max(used.values(), default=0) <= 1


@pytest.mark.parametrize("kind", ["torus", "equimesh"])
def test_every_device_has_four_links_each_way(kind):
    for rows, columns in SHAPES:
        grid = parse_spec(f"{kind}:{rows}x{columns}")
        assert all(link.source != link.target for link in grid.links)
        if min(rows, columns) > 1:
            four = dict.fromkeys(range(grid.size), 4)
            assert Counter(link.source for link in grid.links) == four == Counter(link.target for link in grid.links)


def test_equimesh_folds_each_side():
    added = pairs(parse_spec("equimesh:4x4")) - pairs(parse_spec("mesh:4x4"))
    sides = [(0, 2, 3, 1), (3, 11, 15, 7), (13, 15, 14, 12), (4, 12, 8, 0)]
    assert added == Counter(hop for side in sides for hop in hops(side))


@pytest.mark.parametrize(("size", "links"), [(1, 0), (2, 2), (3, 6), (16, 32)])
def test_ring_has_one_link_each_way(size, links):
    assert list(pairs(parse_spec(f"ring:{size}")).values()) == [1] * links


def test_dies_have_a_port_and_a_faster_cable():
    dies = parse_spec("dies:8x2,bw=100GB/s")
    rates = {(link.source, link.target): link.bytes_per_second for link in dies.links}
    assert rates == {
        **{(rank, rank ^ 1): 200e9 for rank in range(16)},
        **{pair: 100e9 for rank in range(16) for pair in ((rank, 16), (16, rank))},
    }
    assert dies.domains == tuple((rank // 2,) for rank in range(16))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("mesh:100000x100000", "limit of 16,384"),
        ("dies:2x64", "limit of 16"),
        ("mesh:4x", "like mesh:4x4"),
        ("equimesh:4", "like equimesh:4x4"),
        ("ring:0", "like ring:16"),
        ("ring:4,die_bw=1GB/s", "unknown key 'die_bw'"),
        ("dies:4x2,die_bw=0GB/s", "not above zero"),
        ("cube:4", "unknown kind"),
    ],
)
def test_bad_specs_say_the_fix(spec, words):
    with pytest.raises(TopologyError, match=words):
        parse_spec(spec)
