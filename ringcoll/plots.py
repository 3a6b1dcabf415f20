"""Plots, through matplotlib, which only the `plot` extra installs."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ringcoll.units import format_size

_FORMATS = (".png", ".svg", ".pdf")
_STYLES: dict[str, dict[str, Any]] = {
    "bound": {"color": "black", "linestyle": ":"},
    "mpi": {"color": "dimgrey", "linestyle": "--", "marker": "s"},
}
_MARKERS = "o^vDPX*"


class Curve(NamedTuple):
    label: str
    seconds: dict[int, float]  # by bytes


class Panel(NamedTuple):
    title: str
    curves: list[Curve]


def check_plot_path(path: Path) -> None:
    """Raise `ValueError` now if the plot could not be made later."""
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"cannot plot to {path}; end the name in {', '.join(_FORMATS)}")
    if find_spec("matplotlib") is None:
        raise ValueError('plots need matplotlib; install ringcoll with its `plot` extra, as in: pip install ".[plot]"')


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
    figure = new_figure(0.5 + 5.5 * len(panels), 4.2)
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels):
        for index, curve in enumerate(panel.curves):
            points = sorted((size, size / seconds / 1e9) for size, seconds in curve.seconds.items() if size and seconds)
            style = _STYLES.get(curve.label, {"marker": _MARKERS[index % len(_MARKERS)]})
            axes.plot([x for x, _ in points], [y for _, y in points], label=plain(curve.label), markersize=4, **style)
        axes.set_xscale("log", base=32)
        axes.xaxis.set_major_formatter(lambda size, _: format_size(int(size)))
        axes.set_ylim(bottom=0)
        axes.set(xlabel="buffer", ylabel=f"{kind} GB/s (buffer over time)")
        axes.set_title(plain(panel.title), fontsize=10)
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    figure.savefig(path)
