"""What `auto` runs on a described fabric: the algorithm with the least simulated time."""

import math
from contextlib import suppress
from functools import lru_cache

from ringcoll.algorithms.catalogue import applicable, schedule_for
from ringcoll.errors import ScheduleError
from ringcoll.simulate.events import Simulator
from ringcoll.topology import Topology

_MARGIN = 0.98  # a later, more intricate algorithm must win by this much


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
