"""What `auto` runs, and how buffers are sliced. Every rank has the same inputs, so all choose alike."""

from dataclasses import dataclass
from typing import NamedTuple

from ringcoll.schedule import Schedule
from ringcoll.schedule.pipeline import pipeline_for
from ringcoll.selection import rules
from ringcoll.selection.fabric import fastest_on_fabric
from ringcoll.selection.rules import Decision, Shape
from ringcoll.selection.tuning import Tuning
from ringcoll.topology import Topology


class Slicing(NamedTuple):
    """`slice_bytes` of the whole buffer go through the schedule at a time, and `window` slices overlap.

    On emulated links there is a `lane_window`, and each `slice_bytes` are cut into a whole window of slices.
    """

    slice_bytes: int
    window: int
    lane_window: int = 0


@dataclass(frozen=True)
class Selector:
    topology: Topology
    shape: Shape
    tuning: Tuning | None = None

    def choose(self, collective: str, size: int, root: int, shared_arrays: bool) -> Decision:
        """For a buffer of `size` bytes."""
        if self.topology.kind != "host" and size:
            return Decision(fastest_on_fabric(collective, self.topology, size, root))
        tuned = self.tuning.decide(collective, size) if self.tuning and not shared_arrays else None
        return tuned or rules.decide(collective, size, self.shape, shared_arrays)

    def slicing(self, schedule: Schedule, size: int, paced: bool, slice_bytes: int | None) -> Slicing:
        if paced:
            return Slicing(max(size, 1), *pipeline_for(schedule, self.topology, size))
        return Slicing(
            slice_bytes or rules.slice_bytes(schedule.collective, schedule.name, size, self.shape),
            rules.window(self.shape),
        )
