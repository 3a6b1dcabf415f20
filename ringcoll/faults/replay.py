"""Replays faults against designs, once for each seed, and sums up the waste."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ringcoll.faults.designs import Design
from ringcoll.faults.timeline import Cluster, Faults, Timeline, timeline_of

MAX_SEEDS = 1000
MAX_DESIGNS = 32
MAX_WORK = 150_000_000  # entries and periods, times designs and seeds; keeps a run to seconds


class Waste(NamedTuple):
    """Fractions of all GPUs. The mean and percentile are over time, then averaged over the seeds."""

    design: str
    waste_mean: float
    waste_p99: float
    waste_mean_sd: float | None  # from seed to seed; None for one seed
    waste_mean_min: float
    waste_mean_max: float


class Replay(NamedTuple):
    faulty_mean: float
    faulty_max: float
    results: list[Waste]
    first: Timeline  # the first seed's


def waste_by_period(design: Design, cluster: Cluster, timeline: Timeline) -> np.ndarray:
    """Healthy but unusable GPUs, over all GPUs."""
    healthy = cluster.gpus - timeline.dead * cluster.gpus_per_node
    return (healthy - design.usable(cluster, timeline)) / cluster.gpus


def replay(
    source: Callable[[np.random.Generator], Faults], cluster: Cluster, designs: Sequence[Design], seeds: range
) -> Replay:
    if seeds.stop - seeds.start > MAX_SEEDS or len(designs) > MAX_DESIGNS:
        raise ValueError(f"the limits are {MAX_SEEDS} seeds and {MAX_DESIGNS} designs; ask for fewer")
    faulty, peaks, figures = [], [], []
    for seed in seeds:
        timeline = timeline_of(source(np.random.default_rng(seed)), cluster.nodes)
        if seed == seeds[0]:
            first = timeline
            _check_work(timeline, len(designs), len(seeds))
        days = np.diff(timeline.edges)
        faulty.append(np.average(timeline.dead, weights=days) / cluster.nodes)
        peaks.append(timeline.dead.max() / cluster.nodes)
        figures.append([_mean_and_p99(waste_by_period(design, cluster, timeline), days) for design in designs])
    results = [_summary(design.name, *rows) for design, rows in zip(designs, np.transpose(figures, (1, 2, 0)))]
    return Replay(float(np.mean(faulty)), float(max(peaks)), results, first)


def _check_work(timeline: Timeline, designs: int, seeds: int) -> None:
    most = MAX_WORK // ((len(timeline.node) + len(timeline.dead)) * (designs + 1))
    if seeds > max(most, 1):
        raise ValueError(f"{seeds} seeds of this many faults pass the limit on work; give --seeds {max(most, 1)}")


def _mean_and_p99(waste: np.ndarray, days: np.ndarray) -> tuple[float, float]:
    return np.average(waste, weights=days), np.quantile(waste, 0.99, weights=days, method="inverted_cdf")


def _summary(design: str, means: np.ndarray, p99s: np.ndarray) -> Waste:
    spread = float(means.std(ddof=1)) if len(means) > 1 else None
    return Waste(design, float(means.mean()), float(p99s.mean()), spread, float(means.min()), float(means.max()))
