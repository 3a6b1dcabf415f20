"""Takes a checked call to the executor: now, in the background, or bound for later."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ringcoll.algorithms.catalogue import Choice, applicable
from ringcoll.api import arrays
from ringcoll.api.calls import Call
from ringcoll.runtime.binding import BoundPlan
from ringcoll.runtime.emulation import Emulation
from ringcoll.runtime.engine import Engine
from ringcoll.runtime.planner import Description, Planner
from ringcoll.schedule import Schedule
from ringcoll.schedule.collectives import COLLECTIVES
from ringcoll.selection import Decision, Selector


class Deferral:
    """Passed as `async_op`, it asks for the call to be returned as a callable instead of run."""

    def __init__(self, async_op: bool) -> None:
        self.async_op = async_op


class Dispatcher:
    """`preferred` replaces "auto" in the collectives that it implements."""

    def __init__(self, engine: Engine, selector: Selector, emulation: Emulation | None, preferred: str) -> None:
        self._engine, self._emulation = engine, emulation
        self.watches_calls = bool(emulation or engine.trace)
        self.planner = Planner(engine.team.rank, engine.memory, selector, engine.state.tag_limit, emulation)
        self.time_scale = emulation.clocks.scale if emulation else 1.0
        self._preferred = {name: preferred for name in COLLECTIVES if preferred in applicable(name, selector.topology)}

    def __call__(self, call: Call, algorithm: Choice = "auto", async_op: bool | Deferral = False) -> Any:
        plan = self._plan(call, algorithm)
        if isinstance(async_op, Deferral):
            return self._bind(plan, call, async_op.async_op)
        if async_op:
            return self._submit(plan, call)
        return self._run_in_turn(plan, call)

    def after(self, first: Call, second: Callable[[Any], Call], algorithm: Choice, async_op: bool | Deferral) -> Any:
        """Run a call that is known only from the result of another. In the background, both are one job."""
        if isinstance(async_op, Deferral) or not async_op:
            return self(second(self(first)), algorithm, async_op)
        plan = self._plan(first, "auto")

        def both() -> Any:
            call = second(self._run(plan, first))
            return self._run(self._plan(call, algorithm), call)

        return self._engine.background.submit(both)

    def _needs_no_python(self, call: Call) -> bool:
        return not self.watches_calls and arrays.is_plain(call.source) and arrays.is_plain(call.target)

    def _plan(self, call: Call, algorithm: Choice) -> BoundPlan:
        self._engine.check_usable()
        if not (isinstance(algorithm, str | Schedule | Decision) or callable(algorithm)):
            raise TypeError(f"algorithm must be a name, a function or a loaded schedule, not {algorithm!r}")
        if algorithm == "auto":
            algorithm = self._preferred.get(call.name, algorithm)
        dtype, shared = call.source.dtype, bool(self._engine.state.heap)
        element = arrays.type_name(dtype)
        return self.planner.plan(
            Description(call.name, algorithm, element, dtype.itemsize, call.blocks, call.operation, call.root, shared)
        )

    def _bind(self, plan: BoundPlan, call: Call, async_op: bool) -> Callable[[], Any]:
        if async_op:
            return partial(self._submit, plan, call)
        slow = partial(self._run_in_turn, plan, call)
        if not self._needs_no_python(call):
            return slow
        background, run = self._engine.background, self._engine.try_run
        address, source, target, result = plan.address, call.source, call.target, call.result
        return lambda: slow() if background.pending or not run(address, source, target) else result

    def _submit(self, plan: BoundPlan, call: Call) -> Any:
        self._engine.check_usable()
        return self._engine.background.submit(partial(self._run, plan, call))

    def _run_in_turn(self, plan: BoundPlan, call: Call) -> Any:
        if self._engine.background.pending:
            self._engine.background.drain()
        return self._run(plan, call)

    def _run(self, plan: BoundPlan, call: Call) -> Any:
        """Arrays that the executor cannot use where they lie go through contiguous copies."""
        source, target = call.source, call.target
        if not arrays.is_plain(source):
            source = arrays.plain_like(source)
            source[...] = call.source
        if not arrays.is_plain(target):
            target = source if call.source is target else arrays.plain_like(target)
        self._engine.run(plan, source, target)
        if target is not call.target and call.target.flags.writeable:  # a broadcast's root need not be
            call.target[...] = target
        if self._emulation:
            self.time_scale = self._emulation.clocks.scale * plan.record.slowdown
            self._emulation.warn_if_behind(self._engine.state)
        return call.result
