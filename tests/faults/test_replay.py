"""The replay against a slow oracle that walks over days and GPUs."""

from functools import partial

import networkx as nx
import numpy as np
import pytest

from ringcoll.faults.designs import parse_design
from ringcoll.faults.history import FaultTrace
from ringcoll.faults.replay import replay, waste_by_period
from ringcoll.faults.sources import Placer, generate
from ringcoll.faults.timeline import Cluster, Faults, timeline_of


def slow_waste(kind, size, cluster, dead):
    nodes, width, tp = cluster.nodes, cluster.gpus_per_node, cluster.tp
    alive = [gpu // width not in dead for gpu in range(nodes * width)]
    domains = [alive[first : first + size] for first in range(0, len(alive), size)]
    if kind == "khop:k=":
        cables = nx.Graph((node, (node + hop) % nodes) for node in range(nodes) for hop in range(size + 1))
        cables.remove_nodes_from(dead)
        groups = 0
        for stretch in nx.connected_components(cables):
            held = 0
            for _ in stretch:
                held += width
                if held >= tp:
                    groups, held = groups + held // tp, 0
    elif kind == "blocks:":
        groups = sum(size for domain in domains if sum(domain) == size) // tp
    else:
        groups = sum(sum(domain) // tp for domain in (domains if kind == "switch:" else [alive]))
    return (sum(alive) - groups * tp) / len(alive)


@pytest.mark.parametrize("seed", range(100))
def test_every_design_agrees_with_the_oracle(seed):
    rng = np.random.default_rng(seed)
    nodes, width, days = int(rng.integers(1, 25)), int(rng.choice([1, 2, 4, 8])), 12
    cluster = Cluster(nodes, width, int(rng.integers(1, min(nodes, 5) * width + 1)))
    count = rng.integers(0, 3 * nodes + 1)
    faults = Faults(rng.integers(nodes, size=count), *np.sort(rng.integers(days + 1, size=(2, count)), axis=0), days)
    dead = [{int(node) for node, start, end in zip(*faults[:3]) if start <= day < end} for day in range(days)]
    timeline = timeline_of(faults, nodes)
    size = int(rng.integers(width, 8 * width))
    for kind, number in [*(("khop:k=", k) for k in (1, 2, 3)), ("switch:", size), ("blocks:", size), ("", 1)]:
        design = parse_design(f"{kind}{number}" if kind else "big-switch")
        expected = [slow_waste(kind, number, cluster, today) for today in dead]
        daily = np.repeat(waste_by_period(design, cluster, timeline), np.diff(timeline.edges).astype(int))
        assert daily.tolist() == expected
        done = replay(lambda _: faults, cluster, [design], range(1))
        assert done.results[0].waste_mean == pytest.approx(np.mean(expected))
        assert done.faulty_mean == pytest.approx(sum(map(len, dead)) / days / nodes)


@pytest.mark.parametrize(("length", "p99"), [(5, 0), (15, 0.75)])
def test_the_percentile_is_weighted_by_time(length, p99):
    faults = Faults(np.array([0]), np.array([0]), np.array([length]), 1000)
    assert (
        replay(lambda _: faults, Cluster(4, 1, 4), [parse_design("big-switch")], range(1)).results[0].waste_p99 == p99
    )


@pytest.mark.parametrize("rate", [0, 0.05, 0.5])
def test_generated_faults_have_the_rate_asked_for(rate):
    done = replay(partial(generate, 200, rate, 20, 5), Cluster(200, 4, 32), [parse_design("khop:k=2")], range(30))
    assert done.faulty_mean == pytest.approx(rate, rel=0.1)


@pytest.mark.parametrize(("nodes", "width"), [(100, 8), (350, 8), (150, 4), (40, 16), (100, 6)])
def test_placing_keeps_each_gpus_chance_of_a_fault(nodes, width):
    trace = FaultTrace([(server, server * 0.9, server * 0.9 + 2) for server in range(100)], 100, 100, {})
    cluster = Cluster(nodes, width, 1)
    done = replay(Placer(trace, cluster, 100, 8).place, cluster, [parse_design("big-switch")], range(30))
    assert done.faulty_mean == pytest.approx(1 - 0.98 ** (width / 8), rel=0.06)
