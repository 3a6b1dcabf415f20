"""Gets a rank its step tables. Those of built-in algorithms are proved once a machine, and kept in its cache."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from ringcoll.algorithms.catalogue import Choice, schedule_for
from ringcoll.kernels import store
from ringcoll.schedule import Schedule
from ringcoll.selection import rules
from ringcoll.topology import Topology

if TYPE_CHECKING:
    from ringcoll.compiler.lowering import Crossing

_SOURCES = ("algorithms", "compiler", "schedule", "topology", "kernels/layouts", "kernels/dialect", "kernels/graphs")
_PATIENCE_SECONDS, _PATIENCE_PER_PAIR = 5.0, 1e-3  # then the rank that proves has been stopped, and this one proves too


class Place:
    """A rank's place in a fabric. Communicators in which it has an equal one share their tables."""

    def __init__(self, topology: Topology, hosts: list[int], rank: int) -> None:
        self.topology, self.hosts, self.rank = topology, hosts, rank
        self.host_key = topology.content, tuple(hosts), hosts[rank]
        self._hash = hash((self.host_key, rank))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and (self.rank, self.host_key) == (other.rank, other.host_key)


class Recipe(NamedTuple):
    algorithm: Choice
    collective: str
    root: int
    chunks: int | None = None
    widens: bool = False
    signals: bool = True
    signals_in_rounds: bool = False
    in_rank_order: bool = False
    crossing: "Crossing | None" = None
    direct: bool = False
    apart: tuple[int, ...] = ()

    @property
    def is_shared(self) -> bool:
        return isinstance(self.algorithm, str) and not self.crossing


def schedule_of(place: Place, recipe: Recipe) -> Schedule:
    return schedule_for(recipe.algorithm, recipe.collective, place.topology, recipe.root, recipe.chunks)


def _compile(place: Place, recipe: Recipe, ranks: Sequence[int]) -> Sequence[Any]:
    """Every schedule is proved here before it runs, built-in or not."""
    from ringcoll.compiler.passes import compile_direct, compile_schedule

    if recipe.direct:
        return [compile_direct(schedule_of(place, recipe))] * len(ranks)
    options = ("widens", "signals", "signals_in_rounds", "in_rank_order", "crossing", "apart")
    return compile_schedule(schedule_of(place, recipe), place.hosts, ranks, **{n: getattr(recipe, n) for n in options})


def load_compiler() -> None:
    """With the algorithms that `auto` takes on real hosts. A job whose tables are all in the cache needs none."""
    for module in ("compiler.passes", *(f"algorithms.{name}" for name in rules.ALGORITHMS)):
        import_module(f"ringcoll.{module}")


def table_for(place: Place, recipe: Recipe) -> Any:
    """A `StepTable`, or for a `direct` recipe a `DirectTable` or None. It takes no messages, so it cannot hang."""
    if not recipe.is_shared:
        return _compile(place, recipe, [place.rank])[0]
    ranks = [rank for rank, host in enumerate(place.hosts) if host == place.hosts[place.rank]]
    patience = _PATIENCE_SECONDS + _PATIENCE_PER_PAIR * len(place.hosts) ** 2
    key = place.host_key, recipe
    tables = store.remember("tables", _SOURCES, key, lambda: _compile(place, recipe, ranks), patience)
    return tables[ranks.index(place.rank)]
