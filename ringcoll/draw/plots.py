"""Plots, through matplotlib, which only the `plot` extra installs."""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ringcoll.text.textfiles import require_writable
from ringcoll.text.units import format_size

_FORMATS = (".png", ".svg", ".pdf")
_STYLES: dict[str, dict[str, Any]] = {
    "bound": {"color": "black", "linestyle": ":"},
    "mpi": {"color": "dimgrey", "linestyle": "--", "marker": "s"},
}
_MARKERS = "o^vDPX*"
_COLUMNS = 3
_TICKS = 7


class Curve(NamedTuple):
    label: str
    seconds: dict[int, float]  # by bytes


class Panel(NamedTuple):
    title: str
    curves: list[Curve]


def check_output_path(path: Path, formats: Sequence[str]) -> None:
    if path.suffix.lower() not in formats:
        raise ValueError(f"cannot plot to {path}; end the name in {', '.join(formats)}")
    require_writable(path)


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise ValueError('plots need matplotlib; install ringcoll with its `plot` extra, as in: pip install ".[plot]"')


def check_plot_path(path: Path) -> None:
    """Raise `ValueError` now if the plot could not be made later."""
    check_output_path(path, _FORMATS)
    require_matplotlib()


def new_figure(width: float, height: float) -> Any:
    """A figure that needs no display."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained", dpi=120)


def plain(text: str) -> str:
    """Users' text, kept from being read as mathematics."""
    return text.replace("$", r"\$")


def save_bandwidth_plot(path: Path, kind: str, panels: list[Panel]) -> None:
    """Bandwidth against size. `kind` says whether it is measured, emulated or simulated."""
    check_plot_path(path)
    columns, rows = min(len(panels), _COLUMNS), math.ceil(len(panels) / _COLUMNS)
    figure = new_figure(7 * columns, 4.2 * rows)
    for index, panel in enumerate(panels, 1):
        _draw_panel(figure.add_subplot(rows, columns, index), kind, panel)
    figure.savefig(path)


def _spread(sizes: set[int]) -> list[int]:
    """The largest size, and others far enough apart on a log scale for their labels to fit."""
    ticks: list[int] = []
    apart = (max(sizes, default=1) / min(sizes, default=1)) ** (1 / _TICKS)
    for size in sorted(sizes, reverse=True):
        if not ticks or size * apart <= ticks[-1]:
            ticks.append(size)
    return ticks


def _draw_panel(axes: Any, kind: str, panel: Panel) -> None:
    sizes: set[int] = set()
    for index, curve in enumerate(panel.curves):
        rates = {size: size / seconds / 1e9 for size, seconds in sorted(curve.seconds.items()) if size and seconds}
        style = _STYLES.get(curve.label, {"marker": _MARKERS[index % len(_MARKERS)]})
        lone = {"marker": "_", "markersize": 20} if len(rates) == 1 and "marker" not in style else {}
        axes.plot(list(rates), list(rates.values()), **{"markersize": 4} | style | lone)
        sizes.update(rates)
    ticks = _spread(sizes)
    axes.set_xscale("log", base=2)
    axes.set_xticks(ticks, list(map(format_size, ticks)))
    axes.set_ylim(bottom=0)
    axes.set(xlabel="buffer", ylabel=f"{kind} GB/s (buffer over time)")
    axes.set_title(plain(panel.title), fontsize=10)
    axes.grid(alpha=0.3)
    labels = [plain(curve.label) for curve in panel.curves]
    axes.legend(axes.lines, labels, frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
