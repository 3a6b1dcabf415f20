"""Sets up emulated links: their shared clocks, and how much slower than the fabric they run."""

import math
import time

import numpy as np

from ringcoll.errors import TopologyError, notice
from ringcoll.kernels import layout
from ringcoll.runtime.memory import HostMemory
from ringcoll.runtime.team import Team
from ringcoll.topology import Topology
from ringcoll.topology.routes import Router

_HEADROOM = 5  # the host copies this many times faster than all emulated links together
_SHORTEST_HOP_SECONDS = 50e-6  # of wall time: about what it takes a rank without a core to notice a flag
_STEP_SECONDS = 8e-6  # what a message costs the host, besides its bytes
_TOLERATED_LATENESS = 0.1


def copy_rate() -> float:
    """Measured bytes a second, on arrays too large for a core's own caches."""
    source, target = np.ones((2, 16 << 20), np.uint8)
    seconds = []
    for _ in range(3):
        start = time.thread_time()
        np.copyto(target, source)
        seconds.append(time.thread_time() - start)
    return source.nbytes / max(min(seconds), 1e-5)


def clock_count(topology: Topology) -> int:
    return len(topology.links) + len(topology.ports)


class Emulation:
    """Collective. One second of the fabric takes `scale` seconds of the wall clock."""

    def __init__(self, team: Team, memory: HostMemory, topology: Topology) -> None:
        if len(memory.ranks) < team.size:
            raise TopologyError(
                "emulate=True needs all ranks in one host's shared memory, where the links' clocks are; "
                "run on one host, without RINGCOLL_TRANSPORT=mpi"
            )
        self.topology, self._memory, self._rank = topology, memory, team.rank
        self._router = Router(topology)
        self._warned = False
        host_rate = team.share(copy_rate() if team.rank == 0 else None)[0]
        self._fabric_rate = fabric_rate = sum(
            link.bytes_per_second for link in topology.links if link.source < topology.size
        )
        latency = max((link.latency_seconds for link in topology.links), default=0)
        self.scale = max(1.0, _HEADROOM * fabric_rate / host_rate, _SHORTEST_HOP_SECONDS / max(latency, 0.5e-6))

    def slowdown(self, message_bytes: float) -> int:
        """How much slower again a pipeline must run, if its messages are so small that their number is the limit."""
        return math.ceil(self._fabric_rate / self.scale * _STEP_SECONDS / max(message_bytes, 1))

    def crossing(self, peer: int, channel: int) -> tuple[list[layout.Hold], int]:
        """What a message to this peer holds, and its latency in nanoseconds of the wall clock."""
        route = self._router.route(self._rank, peer, channel)
        holds = [
            layout.Hold(self._memory.clock_address(index), round(self.scale / rate * 1e15))
            for index, rate in self.topology.resources(route)
        ]
        latency = sum(self.topology.links[link].latency_seconds for link in route)
        return holds, round(latency * self.scale * 1e9)

    def warn_if_behind(self, state: layout.State) -> None:
        """Once, on rank 0, after enough time has passed to tell."""
        late = state.late_ns / max(state.paced_ns, 1)
        if self._rank == 0 and not self._warned and state.paced_ns > 2e8 and late > _TOLERATED_LATENESS:
            self._warned = True
            notice(f"warning: this host fell behind the emulated fabric, so {late:.0%} of the time is the host's")
