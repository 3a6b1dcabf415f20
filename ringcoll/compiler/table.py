"""A lowered schedule: one rank's steps, and the sizes that binding needs, for any count and operation."""

import ctypes
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ringcoll.kernels.layouts.packed import rows_at
from ringcoll.kernels.layouts.state import Request
from ringcoll.kernels.layouts.table import LANE, Lane, StepRow, Table, Transfer, Wait
from ringcoll.schedule import Schedule, Span
from ringcoll.schedule.model import Grid
from ringcoll.schedule.pipeline import MOST_SLICES

MAX_FRAMES = MOST_SLICES


class Footprint(NamedTuple):
    """Every host's slots, from which all ranks derive the same slicing, and how this host's form regions.

    An extent is a chunk whose length the plan gives. Where blocks change places, each source rank has its own.
    """

    slot_hosts: np.ndarray
    slot_extents: np.ndarray
    slot_widening: np.ndarray
    host_ranks: np.ndarray
    host_regions: np.ndarray
    own_slots: np.ndarray
    region_ends: np.ndarray


@dataclass(frozen=True, eq=False)
class StepTable:
    """`numbers[row]` is a step's place in the rank's program. `mean_message` is a share of a slice."""

    schedule: Schedule
    rank: int
    record: Table
    footprint: Footprint
    numbers: list[int]
    mean_message: float

    @property
    def grid(self) -> Grid:
        return self.schedule.grid

    @cached_property
    def chunk_bounds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each chunk's block, and where it starts and stops as fractions of that block."""
        grid = self.grid
        starts, stops = (
            np.array([float(cut * grid.blocks - block) for cut, block in zip(cuts, grid.block_of)])
            for cuts in (grid.cuts[:-1], grid.cuts[1:])
        )
        return np.array(grid.block_of), starts, stops

    @cached_property
    def fingerprint(self) -> int:
        """Equal on ranks that would run the same schedule."""
        cells = self.grid.cells

        def plain(operands: tuple[object, ...]) -> tuple[object, ...]:
            return tuple((cells[operand],) if isinstance(operand, Span) else operand for operand in operands)

        programs = (tuple((plain(s.reads), plain(s.writes), s.lane) for s in steps) for steps in self.schedule.programs)
        return hash((tuple(self.grid.cuts), tuple(programs)))

    @property
    def requests(self) -> list[Request]:
        return rows_at(Request, self.record.requests, 0, MAX_FRAMES * self.record.request_count)

    def current_waits(self, frame: int) -> list[Wait]:
        """What the next step of each lane waits for, in the slice that has this frame."""
        count = self.record.lane_count
        cursors = (ctypes.c_int64 * count).from_address(self.record.cursors + 8 * frame * count)
        lanes = rows_at(Lane, self.record.lanes, 0, count)
        return [wait for row, lane in zip(cursors, lanes) if row < lane.end_step for wait in self._waits(row)]

    def peers_of(self, row: int) -> tuple[list[int], list[int]]:
        """The ranks that a row of the table receives from, and those that it sends to."""
        step = self._step(row)
        sends = rows_at(Transfer, self.record.sends, step.first_send, step.end_send)
        return [wait.peer for wait in self._waits(row) if wait.kind != LANE], [send.peer for send in sends]

    def step_number(self, row: int) -> int | None:
        """None for the step that lowering adds."""
        return self.numbers[row] if row < len(self.numbers) else None

    def _step(self, row: int) -> StepRow:
        return rows_at(StepRow, self.record.steps, row, row + 1)[0]

    def _waits(self, row: int) -> list[Wait]:
        step = self._step(row)
        return rows_at(Wait, self.record.waits, step.first_wait, step.end_wait)
