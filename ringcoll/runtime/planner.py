"""From a call's description to its plan, through bounded caches."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ringcoll.algorithms.catalogue import Choice, schedule_for
from ringcoll.compiler import compile_schedule
from ringcoll.compiler.table import MAX_FRAMES, StepTable
from ringcoll.errors import ScheduleError
from ringcoll.kernels.operations import HALVES
from ringcoll.runtime.binding import BoundPlan
from ringcoll.runtime.emulation import Emulation
from ringcoll.runtime.memory.host import HostMemory
from ringcoll.runtime.signature import RUNS_AS, Signature
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.selection import Decision, Selector

_PLANS, _TABLES = 1024, 128


class Description(NamedTuple):
    """A call without its arrays. `blocks` counts elements, as `BoundPlan` describes."""

    call: str
    algorithm: Choice | Decision
    type: str
    item_bytes: int
    blocks: tuple[tuple[int, ...], ...]
    operation: str = "sum"
    root: int = 0
    shared_arrays: bool = False  # the communicator has made some


class Planner:
    def __init__(
        self, rank: int, memory: HostMemory, selector: Selector, tag_limit: int, emulation: Emulation | None
    ) -> None:
        self._emulation = emulation
        self._rank, self._memory, self._selector, self._tag_limit = rank, memory, selector, tag_limit
        self.plan = lru_cache(_PLANS)(self._plan)
        self._table = lru_cache(_TABLES)(self._lower)

    def clear(self) -> None:
        self.plan.cache_clear()
        self._table.cache_clear()

    def _plan(self, request: Description) -> BoundPlan:
        collective = RUNS_AS.get(request.call, request.call)
        blocks = np.array(request.blocks, np.int64)
        size = int(blocks.sum(axis=1).max()) * request.item_bytes
        choice = (
            self._selector.choose(collective, size, request.root, request.shared_arrays)
            if request.algorithm == "auto"
            else request.algorithm
        )
        algorithm, chunks, slice_bytes = choice if isinstance(choice, Decision) else (choice, None, None)
        widens = request.type in HALVES and COLLECTIVES[collective].reduces
        table = self._table(algorithm, collective, request.root, chunks, widens)
        count = request.blocks[0][0] if collective == "all_gather" and len(set(blocks.flat)) == 1 else blocks[0].sum()
        signature = Signature(
            request.call, int(count), request.type, request.operation, request.root, hash(request.blocks),
            table.schedule.name, schedule=0,
        )  # fmt: skip
        slicing = self._selector.slicing(table.schedule, size, bool(self._emulation), slice_bytes)
        plan = BoundPlan(table, signature, request.item_bytes, blocks, size, slicing, self._memory)
        if self._emulation:
            message_bytes = size * table.mean_message / plan.slices
            plan.record.slowdown = self._emulation.slowdown(message_bytes) if slicing.window > 1 else 1
        return plan

    def _lower(self, algorithm: Choice, collective: str, root: int, chunks: int | None, widens: bool) -> StepTable:
        """Every schedule is proved here before it runs, built-in or not."""
        schedule = schedule_for(algorithm, collective, self._selector.topology, root, chunks)
        crossing = self._emulation.crossing if self._emulation else None
        table = compile_schedule(schedule, self._memory.hosts, self._rank, widens=widens, crossing=crossing)
        if table.record.tag_count * MAX_FRAMES > self._tag_limit:
            raise ScheduleError(f"{table.schedule.name}: two ranks exchange more messages than this MPI has tags for")
        return table
