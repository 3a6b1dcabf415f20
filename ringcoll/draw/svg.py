"""A scene as SVG."""

from html import escape

from ringcoll.draw.scene import Scene
from ringcoll.draw.shapes import Arrow, Blob, Points, Shape, Text, frame


def to_svg(scene: Scene) -> str:
    corner, size = frame(scene.shapes)
    x, y, width, height = (round(value) for value in (corner.real, corner.imag, size.real, size.imag))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{x} {y} {width} {height}" width="{width}" '
        f'height="{height}" font-family="Helvetica, Arial, sans-serif" stroke-linejoin="round" role="img">',
        f"<title>{escape(scene.title)}</title>",
        f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="white"/>',
        *map(_element, scene.shapes),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _path(points: Points) -> str:
    return "M" + " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)


def _element(shape: Shape) -> str:
    if isinstance(shape, Text):
        anchor = ' text-anchor="middle"' * shape.centred
        place = f'x="{shape.at.real:.1f}" y="{shape.at.imag + 0.35 * shape.size:.1f}" font-size="{shape.size}"'
        return f'<text {place} fill="{shape.colour}"{anchor}>{escape(shape.text)}</text>'
    tooltip = f"<title>{escape(shape.tooltip)}</title>" if shape.tooltip else ""
    body = _blob(shape) if isinstance(shape, Blob) else _arrow(shape)
    return f'<g fill="{shape.colour}" stroke="{shape.colour}">{tooltip}{body}</g>'


def _blob(blob: Blob) -> str:
    if len(set(blob.points)) == 1:
        return f'<circle cx="{blob.points[0].real:.1f}" cy="{blob.points[0].imag:.1f}" r="{blob.radius:g}"/>'
    return f'<path d="{_path(blob.points)}Z" stroke-width="{2 * blob.radius:g}"/>'


def _arrow(arrow: Arrow) -> str:
    dashes = ' stroke-dasharray="5 4"' * arrow.dashed
    shaft = f'<path d="{_path(arrow.shaft)}" fill="none" stroke-width="{arrow.width:.1f}"{dashes}/>'
    return f'{shaft}<path d="{_path(arrow.head)}Z" stroke="none"/>'
