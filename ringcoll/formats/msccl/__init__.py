"""MSCCL's XML: parsed, ordered and checked for races in its own terms, then translated and proved."""

from ringcoll.errors import ScheduleError
from ringcoll.formats.msccl.order import firing_order
from ringcoll.formats.msccl.parse import parse
from ringcoll.formats.msccl.translate import translate
from ringcoll.schedule import Schedule
from ringcoll.schedule.collectives import COLLECTIVES


def load(path: str, text: str, collective: str | None, root: int | None) -> tuple[Schedule, range]:
    """The schedule, and the sizes in bytes that it is meant for."""
    algo = parse(path, text, collective, root)
    order = firing_order(algo)
    try:
        return translate(algo, order, regroup=False), algo.sizes
    except ScheduleError:
        if not COLLECTIVES[algo.collective].reduces:
            raise
    # Ranks that each add up the same terms, starting from their own, agree only once their sums are regrouped.
    return translate(algo, order, regroup=True), algo.sizes
