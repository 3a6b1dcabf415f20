"""Finds each label a place that no arrow crosses."""

import cmath
import math
from collections.abc import Iterable, Sequence

import numpy as np

from ringcoll.draw.shapes import Arrow, Blob, Points, Text

_CLEARANCE = 3.5  # pixels
_TURNS = (4, 12, 2, 6, 14, 10, 0, 8, 3, 5, 13, 11, 1, 7, 15, 9)  # sixteenths, clockwise from the right; below first


class Sheet:
    """What has been drawn, as points at most a few pixels apart."""

    def __init__(self, arrows: Iterable[Arrow], blobs: Iterable[Blob]) -> None:
        marks = [_along((*arrow.points, *arrow.head)) for arrow in arrows]
        rim = np.exp(1j * np.linspace(0, math.tau, 24))
        marks += [(_along(blob.points)[:, None] + blob.radius * rim).ravel() for blob in blobs]
        self._marks = np.concatenate(marks)

    def place(self, label: Text, spots: Sequence[complex]) -> tuple[Text, bool]:
        """The label at the first clear spot, or else at the clearest, and whether it is clear."""
        first, last = label.points
        half = (last - first) / 2 + _CLEARANCE * (1 + 1j)
        near = self._marks[abs(self._marks - spots[0]) < max(abs(spot - spots[0]) for spot in spots) + abs(half)]
        offsets = near - np.array(spots)[:, None]
        hits = ((abs(offsets.real) < half.real) & (abs(offsets.imag) < half.imag)).sum(axis=1)
        placed = label._replace(at=spots[hits.argmin()])
        self._marks = np.append(self._marks, _along(placed.points))
        return placed, not hits.min()


def round_disc(label: Text, disc: Blob) -> list[complex]:
    """Spots where the label just clears the disc, and then a little further out."""
    first, last = label.points
    spots = []
    for gap in (5, 11, 19):
        for turn in _TURNS:
            way = cmath.rect(1, math.tau * turn / 16)
            sides = [np.clip(2.5 * part, -1, 1) for part in (way.real, way.imag)]
            corner = complex(sides[0] * (last - first).real, sides[1] * (last - first).imag) / 2
            spots.append(disc.points[0] + way * (disc.radius + gap) + corner)
    return spots


def along_edge(label: Text, reach: float) -> list[complex]:
    """Spots to either side, as far as `reach`."""
    return [label.at + side * shift for shift in range(0, int(max(reach, 0)) + 1, 4) for side in (-1, 1)]


def _along(points: Points) -> np.ndarray:
    lengths = np.concatenate(([0], abs(np.diff(points)).cumsum()))
    return np.interp(np.linspace(0, lengths[-1], 2 + int(lengths[-1] / 4)), lengths, points)
