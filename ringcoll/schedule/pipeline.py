"""How a schedule that asks for pipelining is sliced on a fabric. This is part of the schedule, not of its timing."""

import math
from typing import NamedTuple

from ringcoll.schedule.model import Schedule
from ringcoll.topology import Topology

MOST_SLICES = 32
_MOST_STEPS = 1 << 21  # over all slices and ranks, which keeps a simulation within seconds
_MOST_IN_FLIGHT = 4  # messages within one latency; thinner slices would no longer shorten the pipeline's fill
_LEAST_BYTES = 256


class Pipeline(NamedTuple):
    """`slices` is a power of two. Each lane works on `lane_window` of them at a time, oldest first."""

    slices: int
    lane_window: int


def pipeline_for(schedule: Schedule, topology: Topology, size_bytes: int) -> Pipeline:
    """Many slices fill and drain quickly. A lane needs enough at once to keep its link busy through a latency."""
    if not schedule.pipelined or not topology.links:
        return Pipeline(1, 1)
    slowest = min(topology.links, key=lambda link: (link.bytes_per_second, -link.latency_seconds))
    hops = 2 if max(slowest.source, slowest.target) >= topology.size else 1  # into a switch and out again
    in_flight = slowest.bytes_per_second * slowest.latency_seconds * hops
    chunk_bytes = max(size_bytes / schedule.grid.chunks, 1)
    steps = sum(map(len, schedule.programs)) or 1
    limit = min(MOST_SLICES, chunk_bytes / max(in_flight / _MOST_IN_FLIGHT, _LEAST_BYTES), _MOST_STEPS / steps)
    slices = 1 << max(int(limit).bit_length() - 1, 0)
    return Pipeline(slices, min(slices, max(2, 1 + math.ceil(in_flight * slices / chunk_bytes))))
