"""What `auto` runs, and how buffers are sliced. Every rank has the same inputs, so all choose alike."""

from typing import NamedTuple

from ringcoll.schedule import Schedule
from ringcoll.schedule.pipeline import pipeline_for
from ringcoll.selection import rules
from ringcoll.selection.rules import Decision, Shape, SliceRule
from ringcoll.selection.tuning import Tuning
from ringcoll.topology import Topology


class Slicing(NamedTuple):
    """A slice of the whole buffer goes through the schedule at a time, and `window` slices overlap.

    On emulated links there is a `lane_window`, and the buffer is cut into whole windows of slices.
    """

    rule: SliceRule
    window: int
    lane_window: int = 0


class Selector(NamedTuple):
    topology: Topology
    shape: Shape
    tuning: Tuning | None = None
    reproducible: bool = False

    def choose(self, collective: str, size: int, root: int, shared_arrays: bool) -> tuple[Decision, range]:
        """For a buffer of `size` bytes. Also returns the sizes for which the answer is the same."""
        if self.topology.kind != "host" and size:
            from ringcoll.selection.fabric import fastest_on_fabric  # which loads the simulator

            octave = 1 << size.bit_length() - 1
            return Decision(fastest_on_fabric(collective, self.topology, size, root)), range(octave, 2 * octave)
        tuned = self.tuning.ladder(collective) if self.tuning and not shared_arrays else None
        decision, sizes = rules.rung(tuned or rules.ladder_for(collective, self.shape, shared_arrays), size)
        return decision, sizes if self.topology.kind == "host" else range(1)

    def slicing(self, collective: str, algorithm: str, slice_bytes: int | None) -> Slicing:
        usual = rules.slice_rule(collective, algorithm, self.shape)
        return Slicing(SliceRule(slice_bytes, slice_bytes) if slice_bytes else usual, rules.window(self.shape))

    def paced_slicing(self, schedule: Schedule, size: int) -> Slicing:
        return Slicing(SliceRule(max(size, 1), max(size, 1)), *pipeline_for(schedule, self.topology, size))
