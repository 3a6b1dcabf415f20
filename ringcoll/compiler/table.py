"""A lowered schedule: one rank's steps, for any count and operation."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ringcoll.kernels.dialect.records import pack
from ringcoll.kernels.layouts.table import MOST_SLICES, Awaits, Table, Wait

if TYPE_CHECKING:
    from ringcoll.schedule import Schedule

MAX_FRAMES = MOST_SLICES


class Heading(NamedTuple):
    """What the runtime needs to know of a schedule. `fingerprint` is equal on ranks that would run the same one."""

    name: str
    collective: str
    size: int
    fingerprint: int


def heading_of(schedule: "Schedule") -> Heading:
    cells = schedule.grid.cells

    def plain(operands: tuple[Any, ...]) -> tuple[object, ...]:
        return tuple(operand if isinstance(operand, tuple) else (cells[operand],) for operand in operands)

    programs = (tuple((plain(s.reads), plain(s.writes), s.lane) for s in steps) for steps in schedule.programs)
    return Heading(schedule.name, schedule.collective, schedule.size, hash((tuple(schedule.grid.cuts), *programs)))


class DirectTable(NamedTuple):
    """A schedule whose every message is one whole block, from its sender's input to its receiver's output.

    `targets[r]` are the ranks that rank r sends to, in the schedule's order. With `multicast`, all get the same block.
    """

    heading: Heading
    targets: list[list[int]]
    multicast: bool


class StepTable:
    """`numbers[row]` is a step's place in the rank's program. `mean_message` is a share of a slice.

    `widest` is the most operands that a move can have, as a lent source may be a target too.
    """

    def __init__(
        self, heading: Heading, fields: dict[str, int | bytes], numbers: list[int], mean_message: float, widest: int
    ) -> None:
        self.heading, self.numbers, self.mean_message, self.widest = heading, numbers, mean_message, widest
        self._fields = fields

    @cached_property
    def record(self) -> Table:
        """It holds addresses, so a table can be pickled only until this is first used."""
        return pack(Table, **vars(self).pop("_fields"))

    def current_waits(self, cursors: Iterable[int]) -> list[Wait]:
        """What the next step of each lane waits for, in the slice that has these cursors."""
        lanes = self.record.lanes
        return [wait for row, lane in zip(cursors, lanes) if row < lane.end_step for wait in self._waits(row)]

    def peers_of(self, row: int) -> tuple[list[int], list[int]]:
        """The ranks that a row of the table receives from, and those that it sends to."""
        step = self.record.steps[row]
        sends = self.record.sends[step.first_send : step.end_send]
        return [wait.peer for wait in self._waits(row) if wait.kind != Awaits.LANE], [send.peer for send in sends]

    def step_number(self, row: int) -> int | None:
        """None for the step that lowering adds."""
        return self.numbers[row] if row < len(self.numbers) else None

    def _waits(self, row: int) -> list[Wait]:
        step = self.record.steps[row]
        return list(self.record.waits[step.first_wait : step.end_wait])
