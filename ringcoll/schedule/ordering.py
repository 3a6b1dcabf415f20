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
    sorter = TopologicalSorter[AnyStep]()
    for step in steps:
        sorter.add(step, *causes(step))
    try:
        return list(sorter.static_order())
    except CycleError as found:
        step, *cycle, _ = reversed(found.args[1])
    shown = [place(link) for link in cycle[:_SHOWN]] + ["more steps"] * (len(cycle) > _SHOWN)
    raise error(step, "deadlock: it waits for " + ", which waits for ".join([*shown, "this step"]))
