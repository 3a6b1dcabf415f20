"""Connects an engine's compiled entries to the Python that they call when they cannot go on alone."""

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING

from ringcoll.api.refusals import refusal
from ringcoll.kernels.layouts.plan import Plan
from ringcoll.kernels.layouts.python import Job
from ringcoll.kernels.layouts.state import Hooks
from ringcoll.runtime.engine import Engine
from ringcoll.runtime.planner import Planner
from ringcoll.selection import Selector

if TYPE_CHECKING:
    from ringcoll.runtime.emulation import Emulation


class Dispatcher:
    """Compiled code borrows its hooks, so whoever can make a call must hold it. `word` makes a refusal's error."""

    def __init__(
        self,
        engine: Engine,
        selector: Selector,
        emulation: "Emulation | None",
        preferred: str,
        word: Callable[[Job, int, int], Exception] = refusal,
    ) -> None:
        self.engine, self.address = engine, ctypes.addressof(engine.state)
        self.planner = Planner(engine, selector, emulation, preferred)
        self._clock = _Clock(engine, emulation)

        def refuse(job: int) -> None:
            raise word(Job.from_address(job), engine.team.rank, engine.team.size)

        self._hooks = {
            "plan": self.planner.plan,  # for a call that has none
            "look": engine.watch.look,  # into a call that has stalled
            "fail": engine.fail,
            "refuse": refuse,
            "check_usable": engine.check_usable,
            "start_thread": engine.background.start,
            **({"observe": self._clock.observe} if emulation or engine.trace else {}),  # each call that ends
        }
        engine.state.hooks = Hooks(**{name: id(hook) for name, hook in self._hooks.items()})

    @property
    def time_scale(self) -> float:
        return self._clock.scale


class _Clock:
    """Follows the calls of a communicator that traces them, or emulates a fabric."""

    def __init__(self, engine: Engine, emulation: "Emulation | None") -> None:
        self._engine, self._emulation = engine, emulation
        self.scale = emulation.clocks.scale if emulation else 1.0

    def observe(self) -> None:
        self._engine.record_call()
        plan = Plan.from_address(self._engine.state.plan)
        if self._emulation and plan.lane_window:
            self.scale = self._emulation.clocks.scale * plan.binding.slowdown
            self._emulation.warn_if_behind(self._engine.state)
