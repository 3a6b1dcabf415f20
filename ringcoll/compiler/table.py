"""A lowered schedule: one rank's steps, for any count and operation."""

from dataclasses import dataclass
from functools import cached_property

from ringcoll.kernels.layouts.packed import rows_at
from ringcoll.kernels.layouts.table import LANE, Lane, StepRow, Table, Transfer, Wait
from ringcoll.schedule import Schedule, Span
from ringcoll.schedule.model import Grid
from ringcoll.schedule.pipeline import MOST_SLICES

MAX_FRAMES = MOST_SLICES


@dataclass(frozen=True, eq=False)
class StepTable:
    """`numbers[row]` is a step's place in the rank's program. `mean_message` is a share of a slice.

    `widest` is the most operands that a move can have, as a lent source may be a target too.
    """

    schedule: Schedule
    rank: int
    record: Table
    numbers: list[int]
    mean_message: float
    widest: int

    @property
    def grid(self) -> Grid:
        return self.schedule.grid

    @cached_property
    def fingerprint(self) -> int:
        """Equal on ranks that would run the same schedule."""
        cells = self.grid.cells

        def plain(operands: tuple[object, ...]) -> tuple[object, ...]:
            return tuple((cells[operand],) if isinstance(operand, Span) else operand for operand in operands)

        programs = (tuple((plain(s.reads), plain(s.writes), s.lane) for s in steps) for steps in self.schedule.programs)
        return hash((tuple(self.grid.cuts), tuple(programs)))

    def current_waits(self, cursors: list[int]) -> list[Wait]:
        """What the next step of each lane waits for, in the slice that has these cursors."""
        lanes = rows_at(Lane, self.record.lanes, 0, len(cursors))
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
