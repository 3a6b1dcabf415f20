"""Pictures a replay."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ringcoll.draw.plots import new_figure, plain
from ringcoll.faults.designs import Design
from ringcoll.faults.replay import Replay, waste_by_period
from ringcoll.faults.timeline import Cluster


def save_waste_plot(path: Path, title: str, cluster: Cluster, designs: Sequence[Design], done: Replay) -> None:
    """The first seed's faults and waste over time, beside each design's mean and 99th percentile over all seeds."""
    figure = new_figure(12, max(5.5, 0.4 * len(designs)))
    figure.suptitle(plain(title), fontsize=11)
    axes = figure.subplot_mosaic([["faulty", "bars"], ["waste", "bars"]], width_ratios=(3, 2), height_ratios=(1, 3))
    days, colours = done.first.edges, [f"C{index}" for index in range(len(designs))]
    axes["faulty"].stairs(100 * done.first.dead / cluster.nodes, days, fill=True, color="grey")
    axes["faulty"].set(ylabel="faulty GPUs (%)", xlim=(0, days[-1]), title="first seed")
    for design, colour in zip(designs, colours):
        axes["waste"].stairs(100 * waste_by_period(design, cluster, done.first), days, baseline=None, color=colour)
    axes["waste"].set(xlabel="day", ylabel="wasted GPUs (%)", xlim=(0, days[-1]), ylim=(0, None))
    rows, bars = np.arange(len(designs)), axes["bars"]
    bars.barh(rows, [100 * row.waste_mean for row in done.results], color=colours)
    bars.plot([100 * row.waste_p99 for row in done.results], rows, "kD", label="99th percentile")
    bars.set_yticks(rows, [design.name for design in designs])
    bars.invert_yaxis()
    bars.set(xlabel="wasted GPUs (%)", title="all seeds (bars are means)")
    bars.legend(frameon=False)
    for panel in axes.values():
        panel.grid(alpha=0.3)
    figure.savefig(path)
