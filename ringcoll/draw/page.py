"""One self-contained page that steps through a schedule."""

import json
from html import escape
from importlib.resources import files
from string import Template

from ringcoll.draw.scene import Scene
from ringcoll.draw.story import tell
from ringcoll.draw.svg import to_svg
from ringcoll.simulate import Simulator


def _source(name: str) -> str:
    return files("ringcoll.draw").joinpath(name).read_text(encoding="utf-8")


def to_page(scene: Scene, simulator: Simulator) -> str:
    """Users' names go only into the title and the SVG, escaped. The data holds none."""
    lines = [[(round(point.real, 1), round(point.imag, 1)) for point in line] for line in scene.lines]
    return Template(_source("page.html")).substitute(
        title=escape(scene.title),
        picture=to_svg(scene),
        story=json.dumps(tell(simulator) | {"lines": lines}, separators=(",", ":")),
        style=_source("page.css"),
        script=_source("page.js"),
    )
