"""Answers compiled code that has no plan for a call, with one that serves a whole range of sizes."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ringcoll.algorithms.catalogue import Choice, applicable
from ringcoll.compiler.table import MAX_FRAMES, Heading
from ringcoll.errors import ScheduleError
from ringcoll.kernels.layouts.call import CALLS, COUNTS, ENDLESS, KNOWN, RAGGED, Call, Element
from ringcoll.kernels.layouts.index import Index
from ringcoll.kernels.layouts.plan import Outflow
from ringcoll.kernels.layouts.shared import CONTROL_TAG
from ringcoll.kernels.operations import ALL_OPERATIONS, HALVES
from ringcoll.kernels.python.callables import object_at
from ringcoll.runtime.engine import Engine
from ringcoll.runtime.folds import fold_fields, identity_of
from ringcoll.runtime.plans import Fields, Prepared, StreamPlan, TablePlan
from ringcoll.runtime.signature import WITH_COUNTS, Signature, type_label
from ringcoll.runtime.tables import Place, Recipe, schedule_of, table_for
from ringcoll.schedule import Schedule
from ringcoll.schedule.collectives import COLLECTIVES, Spot
from ringcoll.schedule.repertoire import Repertoire
from ringcoll.selection import Decision, Selector, rules

if TYPE_CHECKING:
    from ringcoll.runtime.emulation import Emulation

_PLANS, _TABLES = 2048, 128
_WIDEST_UNIT_BYTES = 16  # data that is only moved may be cut anywhere but inside a number whose bytes are swapped


def _checked_table(place: Place, recipe: Recipe) -> Any:
    table = table_for(place, recipe)
    if not recipe.direct and table.record.tag_count * MAX_FRAMES > CONTROL_TAG:
        raise ScheduleError(f"{table.heading.name}: two ranks exchange more messages than MPI has tags for")
    return table


_shared_tables, _schedules = lru_cache(_TABLES)(_checked_table), lru_cache(4)(schedule_of)


class Planner:
    """`preferred` replaces "auto" in the collectives that it implements."""

    def __init__(self, engine: Engine, selector: Selector, emulation: "Emulation | None", preferred: str) -> None:
        self._engine, self._selector, self._emulation, self._preferred = engine, selector, emulation, preferred
        topology = selector.topology
        if selector.reproducible:  # so that the algorithms which fold along the ring qualify
            topology = replace(topology, ring=tuple(range(topology.size)))
        self._place = Place(topology, engine.memory.hosts, engine.team.rank)
        self._own_tables = lru_cache(_TABLES)(_checked_table)  # of users' schedules, and on emulated links
        self._plans = Index()
        engine.state.plans = self._plans.address

    def forget(self) -> None:
        """Choose anew from the next call on."""
        self._plans.hide()

    def clear(self) -> None:
        self._plans.clear()
        self._own_tables.cache_clear()

    def plan(self, address: int) -> int:
        """For the call at this address, whose `plan` holds the key by which it looks. Returns the plan's address."""
        call = Call.from_address(address)
        if len(self._plans) >= _PLANS and not self._engine.state.queue.first:
            self._plans.clear()
        given = object_at(call.algorithm) if call.algorithm else "auto"
        if not (isinstance(given, str | Schedule | Repertoire | Decision) or callable(given)):
            raise TypeError(f"algorithm must be a name, a function or a loaded schedule, not {given!r}")
        name, algorithm = CALLS[call.name], given
        collective = CALLS[call.kind] if CALLS[call.kind] in COLLECTIVES else "all_reduce"
        if given == "auto" and self._preferred != "auto" and name in COLLECTIVES:
            algorithm = self._preferred if self._preferred in applicable(name, self._selector.topology) else given
        prepared = (self._ragged if call.lengths == RAGGED else self._known)(call, collective, algorithm)
        return self._plans.add(prepared.record, prepared, given)

    def _table(self, recipe: Recipe) -> Any:
        return (_shared_tables if recipe.is_shared else self._own_tables)(self._place, recipe)

    def _common(self, call: Call, collective: str, sizes: range, signals: bool) -> Fields:
        team = self._engine.team
        hears = COLLECTIVES[collective].hears_everyone(Spot(team.rank, team.rank, call.root), team.size)
        return {
            "key": call.plan,
            "first_bytes": sizes.start,
            "last_bytes": sizes.stop - 1,
            "leaves_early": not (hears or (signals and collective == "broadcast" and team.rank != call.root)),
            "lending_bytes": rules.LENDING_BYTES,
            "outflow": Outflow(rules.STREAMING_GAIN),
        }

    def _pulling_bytes(self, schedule: Heading) -> int:
        """Only `direct` is known to forward nothing that it has pulled."""
        may_pull = self._engine.team.can_pull and schedule.name == "direct" and not self._emulation
        return rules.pulling_bytes(schedule.collective, self._selector.shape) if may_pull else ENDLESS

    def _ragged(self, call: Call, collective: str, algorithm: Choice | Decision) -> Prepared:
        """A stream where the schedule allows one. Otherwise the ranks will take a census and ask again."""
        shape, table = self._selector.shape, None
        if algorithm == "auto" and self._selector.topology.kind == "host":
            fans_out = collective in ("all_gather", "broadcast") and shape.hosts > 1 and shape.ranks > 2
            algorithm = "auto" if fans_out else "direct"  # a network should not carry one block many times
        if algorithm != "auto" and not isinstance(algorithm, Repertoire):
            choice = algorithm.algorithm if isinstance(algorithm, Decision) else algorithm
            table = self._table(Recipe(choice, collective, call.root, direct=True))
        fields = self._common(call, collective, range(ENDLESS), signals=False)
        if table is None or self._emulation:
            return Prepared(_signature(call, "", 0), **fields)
        fields["most_slice_bytes"] = rules.ring_bytes(shape)
        fields["pulling_bytes"] = self._pulling_bytes(table.heading)
        signature = _signature(call, table.heading.name, 0)
        return StreamPlan(table, self._engine.team.rank, self._engine.memory, signature, fields)

    def _known(self, call: Call, collective: str, algorithm: Choice | Decision) -> Prepared:
        limits = range(ENDLESS)
        if isinstance(algorithm, Repertoire) and call.name != COUNTS:
            algorithm, limits = algorithm.pick(collective, self._engine.team.size, call.root, call.size)
        emulation = None if call.name == COUNTS else self._emulation  # a census is no part of the emulated call
        sizes, selector, dtype = range(ENDLESS), self._selector, _dtype_of(call)
        reduces = COLLECTIVES[collective].reduces and CALLS[call.name] in COLLECTIVES  # a barrier has no bits
        in_rank_order = selector.reproducible and reduces and not COLLECTIVES[collective].prefix
        in_rank_order &= algorithm != "auto" or dtype.kind not in "biu"  # integers are the same in any order
        widens, signals = dtype.name in HALVES and COLLECTIVES[collective].reduces, not call.runs_ahead
        if call.name == COUNTS:
            algorithm, sizes = rules.rung(rules.ladder_for(collective, selector.shape), call.size)
        elif algorithm == "auto" and in_rank_order:
            algorithm, sizes = rules.rung(rules.ladder_in_rank_order(collective, selector.shape), call.size)
        elif algorithm == "auto" and emulation and call.size and selector.topology.kind != "host":
            algorithm = selector.fastest(collective, call.size, call.root, widens)
        elif algorithm == "auto":
            algorithm, sizes = selector.choose(collective, call.size, call.root, bool(self._engine.state.heap))
        choice, chunks, slice_bytes = algorithm if isinstance(algorithm, Decision) else (algorithm, None, None)
        crossing = emulation.crossing if emulation else None
        in_rounds = selector.shape.has_many_cores
        recipe = Recipe(choice, collective, call.root, chunks, widens, signals, in_rounds, in_rank_order, crossing)
        table = self._table(recipe)
        if emulation:
            schedule, sizes = _schedules(self._place, recipe), range(call.size, call.size + 1)
            slicing = selector.paced_slicing(schedule, call.size, widens)
        else:
            slicing = selector.slicing(collective, table.heading.name, slice_bytes)
        sizes = range(max(sizes.start, limits.start), min(sizes.stop, limits.stop))
        fields = self._common(call, collective, sizes, signals) | self._folding(call, collective, dtype)
        fields["pulling_bytes"] = self._pulling_bytes(table.heading)
        if emulation:
            fields["lending_bytes"] = ENDLESS
            lanes = max(len({step.lane for step in steps}) for steps in schedule.programs)
            fields["pace_bytes"] = emulation.pace_bytes(table.mean_message, lanes) if slicing.window > 1 else 0
        signature = _signature(call, table.heading.name, table.heading.fingerprint)
        return TablePlan(table, slicing, self._engine.memory, signature, fields)

    def _folding(self, call: Call, collective: str, dtype: np.dtype) -> Fields:
        if not COLLECTIVES[collective].reduces:
            return {"item_bytes": math.gcd(dtype.itemsize, _WIDEST_UNIT_BYTES)}
        team, operation = self._engine.team, ALL_OPERATIONS[call.operation]
        folded = {"scan": team.rank + 1, "exclusive_scan": team.rank}.get(collective, team.size)
        identity = {} if folded else {"identity": identity_of(dtype, operation)}
        return {"item_bytes": dtype.itemsize, "divisor": folded, **identity, **fold_fields(dtype, operation)}


def _dtype_of(call: Call) -> np.dtype:
    return object_at(Element.from_address(call.element).dtype)


def _signature(call: Call, algorithm: str, fingerprint: int) -> Signature:
    """The executor adds what depends on the lengths."""
    name = CALLS[call.name]
    name += WITH_COUNTS if call.lengths != KNOWN and name not in ("gather", "scatter") else ""
    operation = ALL_OPERATIONS[call.operation]
    return Signature(name, 0, type_label(_dtype_of(call)), operation, call.root, 0, algorithm, fingerprint)
