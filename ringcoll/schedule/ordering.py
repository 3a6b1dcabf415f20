"""An order in which steps can fire, or the cycle that keeps them from it."""

from collections.abc import Callable, Hashable, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

AnyStep = TypeVar("AnyStep", bound=Hashable)
_SHOWN = 6  # steps of a cycle


def causal_order(
    steps: Iterable[AnyStep],
    causes: Callable[[AnyStep], Iterable[AnyStep]],
    place: Callable[[AnyStep], str],
    error: Callable[[AnyStep, str], Exception],
) -> list[AnyStep]:
    """Each step after its causes. A deadlock raises `error(step, problem)`, with the other steps named by `place`."""
    order, cycle = _sort(steps, causes)
    if not cycle:
        return order
    shown = [place(link) for link in cycle[1 : 1 + _SHOWN]] + ["more steps"] * (len(cycle) > 1 + _SHOWN)
    raise error(cycle[0], "deadlock: it waits for " + ", which waits for ".join([*shown, "this step"]))


def find_cycle(steps: Iterable[AnyStep], causes: Callable[[AnyStep], Iterable[AnyStep]]) -> list[AnyStep]:
    """Steps of which each waits for the next, and the last for the first; or none."""
    return _sort(steps, causes)[1]


def _sort(
    steps: Iterable[AnyStep], causes: Callable[[AnyStep], Iterable[AnyStep]]
) -> tuple[list[AnyStep], list[AnyStep]]:
    sorter = TopologicalSorter[AnyStep]()
    for step in steps:
        sorter.add(step, *causes(step))
    try:
        return list(sorter.static_order()), []
    except CycleError as found:
        return [], found.args[1][:0:-1]
