"""A scene as PNG or PDF, through matplotlib."""

from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Polygon

from ringcoll.draw.scene import Scene
from ringcoll.draw.shapes import Blob, Points, Shape, Text, frame

_LONGEST_PIXELS = 6000  # bounds the memory that a wide fabric takes


def save_figure(scene: Scene, path: Path) -> None:
    corner, size = frame(scene.shapes)
    figure = Figure(figsize=(size.real / 72, size.imag / 72))  # so that a scene's pixel is matplotlib's point
    far = corner + size
    axes = figure.add_axes((0, 0, 1, 1), xlim=(corner.real, far.real), ylim=(far.imag, corner.imag))
    axes.set_axis_off()
    for order, shape in enumerate(scene.shapes):
        for artist in _artists(axes, shape):
            artist.set_zorder(order)
    with rc_context({"pdf.fonttype": 42}):  # TrueType, as publishers refuse the default Type 3
        figure.savefig(path, dpi=72 * min(2, _LONGEST_PIXELS / max(size.real, size.imag)))


def _pairs(points: Points) -> list[tuple[float, float]]:
    return [(point.real, point.imag) for point in points]


def _artists(axes: Any, shape: Shape) -> list[Any]:
    if isinstance(shape, Text):
        style = {"ha": "center" if shape.centred else "left", "color": shape.colour}
        at = shape.at + 0.35j * shape.size
        return [axes.text(at.real, at.imag, shape.text, size=0.92 * shape.size, parse_math=False, **style)]
    points = _pairs(shape.points)
    if not isinstance(shape, Blob):
        line = {"linewidth": shape.width, "linestyle": "--" if shape.dashed else "-"}
        shaft = Polygon(_pairs(shape.shaft), closed=False, fill=False, color=shape.colour, **line)
        return [axes.add_artist(shaft), axes.add_artist(Polygon(_pairs(shape.head), color=shape.colour, linewidth=0))]
    if len(set(points)) == 1:
        return [axes.add_artist(Circle(points[0], shape.radius, color=shape.colour))]
    rim: dict[str, Any] = {"linewidth": 2 * shape.radius, "joinstyle": "round", "capstyle": "round"}
    return [axes.add_artist(Polygon(points, closed=len(set(points)) > 2, color=shape.colour, **rim))]
