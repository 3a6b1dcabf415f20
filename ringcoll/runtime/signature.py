"""What ranks must agree on in a call."""

import struct
from typing import NamedTuple

from ringcoll.kernels.operations import OPERATIONS, TYPES
from ringcoll.schedule.collectives import COLLECTIVES

# Calls that are not collectives of their own, and the collective that each one runs.
RUNS_AS = {
    "barrier": "all_reduce",
    "empty": "all_reduce",
    "split": "all_gather",
    "all_to_all with counts": "all_gather",
}
_CALLS = (*COLLECTIVES, *RUNS_AS)
_FORMAT = struct.Struct("<7q56s")


class Signature(NamedTuple):
    """In the order in which differences are reported: one in the count may cause one in the algorithm."""

    collective: str
    count: int  # type: ignore[assignment]
    type: str
    operation: str
    root: int
    counts: int  # a hash of the blocks' lengths
    algorithm: str
    schedule: int  # a hash of the steps and their slicing

    def pack(self) -> bytes:
        codes = _CALLS.index(self.collective), TYPES.index(self.type), OPERATIONS.index(self.operation)
        return _FORMAT.pack(*codes, self.count, self.root, self.counts, self.schedule, self.algorithm.encode())

    @classmethod
    def unpack(cls, packed: bytes) -> "Signature":
        call, element, operation, count, root, counts, schedule, name = _FORMAT.unpack(packed)
        algorithm = name.rstrip(b"\0").decode(errors="replace")
        return cls(_CALLS[call], count, TYPES[element], OPERATIONS[operation], root, counts, algorithm, schedule)
