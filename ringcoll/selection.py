"""What `auto` runs, and how buffers are sliced. Every rank has the same inputs, so all choose alike."""

from dataclasses import dataclass
from typing import NamedTuple

from ringcoll.topology import Topology


class Slicing(NamedTuple):
    """`slice_bytes` of the whole buffer go through the schedule at a time, and `window` slices overlap."""

    slice_bytes: int
    window: int


@dataclass(frozen=True)
class Selector:
    """`hosts` counts the separate memories that the ranks have. `crowding` is the most ranks a core has."""

    topology: Topology
    hosts: int
    crowding: float

    def choose(self, collective: str, size: int) -> str:
        """The algorithm for a buffer of `size` bytes."""
        if size <= 8 << 10:
            return "one_shot"
        return "direct"

    def slicing(self, algorithm: str, size: int) -> Slicing:
        import os

        return Slicing(
            int(os.environ.get("SL", 1024 if self.crowding > 1 else 256)) << 10, int(os.environ.get("WI", 2))
        )
