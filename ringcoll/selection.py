"""What `auto` runs, and how buffers are sliced. Every rank has the same inputs, so all choose alike."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ringcoll.algorithms.catalogue import applicable, schedule_for
from ringcoll.errors import ScheduleError
from ringcoll.schedule import Schedule
from ringcoll.schedule.pipeline import pipeline_for
from ringcoll.simulate.events import Simulator
from ringcoll.topology import Topology

_MARGIN = 0.98  # a later, more intricate algorithm must win by this much


class Slicing(NamedTuple):
    """`slice_bytes` of the whole buffer go through the schedule at a time, and `window` slices overlap.

    On emulated links there is a `lane_window`, and each `slice_bytes` are cut into a whole window of slices.
    """

    slice_bytes: int
    window: int
    lane_window: int = 0


@lru_cache(maxsize=8)
def _candidates(collective: str, topology: Topology, root: int) -> dict[str, tuple[Simulator, float]]:
    """Each algorithm's simulator, and the seconds that its busiest link needs for one byte of the buffer."""
    candidates = {}
    switched = any(link.target >= topology.size for link in topology.links)
    for name in applicable(collective, topology):
        if name == "xtree" and switched:  # its trees are slow to grow, and through a switch a ring is as good
            continue
        with suppress(ScheduleError):  # too large for this algorithm
            simulator = Simulator(schedule_for(name, collective, topology, root), topology)
            busy = (load / link.bytes_per_second for load, link in zip(simulator.link_loads(), topology.links))
            candidates[name] = simulator, max(busy, default=0.0)
    return candidates


@lru_cache(maxsize=256)
def _fastest(collective: str, topology: Topology, size: int, root: int) -> str:
    best, least = "", math.inf
    for name, (simulator, busiest) in sorted(
        _candidates(collective, topology, root).items(), key=lambda c: round(math.log(c[1][1] or 1), 6)
    ):
        if busiest * size < least * _MARGIN and (seconds := simulator.predict(size).seconds) < least * _MARGIN:
            best, least = name, seconds
    return best


def fastest_on_fabric(collective: str, topology: Topology, size: int, root: int = 0) -> str:
    """The algorithm with the least simulated time, at the nearest power of two below this size."""
    return _fastest(collective, topology, 1 << max(size.bit_length() - 1, 0), root)


@dataclass(frozen=True)
class Selector:
    """`hosts` counts the separate memories that the ranks have. `crowding` is the most ranks a core has."""

    topology: Topology
    hosts: int
    crowding: float

    def choose(self, collective: str, size: int, root: int) -> str:
        """The algorithm for a buffer of `size` bytes."""
        if self.topology.kind != "host" and size:
            return fastest_on_fabric(collective, self.topology, size, root)
        if collective == "all_reduce" and size <= 8 << 10:
            return "one_shot"
        return "direct"

    def slicing(self, schedule: Schedule, size: int, paced: bool) -> Slicing:
        if paced:
            return Slicing(max(size, 1), *pipeline_for(schedule, self.topology, size))
        return Slicing(1 << 20 if self.crowding > 1 else 256 << 10, 2)
