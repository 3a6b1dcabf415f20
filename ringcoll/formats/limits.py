"""What a schedule file may ask for. The limits bound the time and memory of its proof."""

from fractions import Fraction

from ringcoll.errors import ScheduleError
from ringcoll.schedule import Schedule, Span
from ringcoll.schedule.collectives import COLLECTIVES

MAX_BYTES = 64 << 20
MAX_RANKS = 2048
MAX_STEPS = 1_000_000
MAX_CHUNKS = 65_536
MAX_DENOMINATOR = 10**18
MAX_TOUCHES = 10_000_000  # a touch is one chunk of one operand of a step, or one chunk of a rank's result
MAX_NAME = 200


class UnreadableSchedule(ScheduleError):
    """A file is malformed or beyond a limit, so there is no schedule to prove or refute."""


class Inexpressible(ScheduleError, ValueError):
    """A sound schedule needs something that the file's format lacks."""


def check_limit(place: str, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UnreadableSchedule(f"{place}: passes the limit of {limit:,} {what}")


def printable(name: str) -> str:
    """Text from a file, made fit for a one-line message."""
    return "".join(letter if letter.isprintable() else "?" for letter in name[:MAX_NAME])


def check_size(place: str, schedule: Schedule) -> None:
    """Refuse a schedule that is too large, without laying out its chunks."""
    steps = [step for program in schedule.programs for step in program]
    check_limit(place, schedule.size, MAX_RANKS, "ranks")
    check_limit(place, len(steps), MAX_STEPS, "steps")
    spans = {operand for step in steps for operand in step.reads + step.writes if isinstance(operand, Span)}
    index = {cut: chunk for chunk, cut in enumerate(_cuts(place, schedule, spans))}
    widths = {span: sum(index[stop] - index[start] for start, stop in span.ranges) for span in spans}
    widest = max(widths.values(), default=0)
    touches = schedule.size * len(index)
    for reads, writes, _ in steps:
        own = (widths[operand] for operand in reads + writes if isinstance(operand, Span))
        touches += len(reads + writes) * max(own, default=widest if reads and writes else 0)
    check_limit(place, touches, MAX_TOUCHES, "chunks read and written")


def _cuts(place: str, schedule: Schedule, spans: set[Span]) -> list[Fraction]:
    collective = COLLECTIVES[schedule.collective]
    blocks = schedule.size if collective.blocked else 1
    points = {point for span in spans for part in span.ranges for point in part}
    points |= {Fraction(block, blocks) for block in range(blocks + 1)}
    if collective.transposes:
        inside = {point * blocks % 1 for point in points}
        check_limit(place, len(inside) * blocks, MAX_CHUNKS, "chunks")
        points |= {(block + point) / blocks for block in range(blocks) for point in inside}
    check_limit(place, len(points) - 1, MAX_CHUNKS, "chunks")
    return sorted(points)
