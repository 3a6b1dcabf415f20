"""An MSCCL algorithm, in the file's own terms."""

from dataclasses import dataclass
from typing import NamedTuple

from ringcoll.errors import ScheduleError
from ringcoll.formats.limits import MAX_STEPS
from ringcoll.schedule import Peer

COPIES = MAX_STEPS - 1  # the thread block of a rank's <copy> elements, which runs before the others


def holds_one_block(collective: str, buffer: str) -> bool:
    """Whether a buffer has only its rank's own block."""
    return collective in {"i": ("all_gather", "gather"), "o": ("reduce_scatter", "scatter")}.get(buffer, ())


class Location(NamedTuple):
    """A chunk of buffer `i`, `o` or `s`. Offsets in `i` and `o` count in the whole logical buffer."""

    buffer: str
    offset: int


@dataclass(frozen=True, eq=False, slots=True)
class Instruction:
    """One `<step>`. It reduces what it receives and `reads`, then sends that and stores it in `writes`."""

    line: int
    rank: int
    block: int
    number: int
    count: int
    reads: tuple[tuple[Location, ...], ...]
    writes: tuple[Location, ...]
    receives: Peer | None
    sends: Peer | None
    dependency: tuple[int, int] | None  # a thread block of the same rank, and a step of it

    @property
    def place(self) -> str:
        what = "a copy" if self.block == COPIES else f"thread block {self.block}, step {self.number}"
        return f"line {self.line} (rank {self.rank}, {what})"


@dataclass(frozen=True)
class Algo:
    """`instructions` are in the file's order. In place, buffer `i` stands for `o` too."""

    path: str
    name: str
    collective: str
    size: int
    chunks: int
    root: int
    in_place: bool
    sizes: range  # in bytes, for which it is meant
    instructions: list[Instruction]

    def error(self, instruction: Instruction, problem: str) -> ScheduleError:
        return ScheduleError(f"{self.path}, {instruction.place}: {problem}")
