"""The core, which runs posted tasks in order. It has its own locks, holds no Python object, and never needs the GIL."""

from ringcoll.kernels.core.counting import row_of, table_bytes
from ringcoll.kernels.core.driver import FIRST_YIELDS
from ringcoll.kernels.core.phases import release
from ringcoll.kernels.core.progress import await_attention, hand_over, stop_progress
from ringcoll.kernels.core.queue import is_brief, post, resume, suspended, take_finished, test, wait
from ringcoll.kernels.core.sides import fill, hash_counts, lay_end_to_end

__all__ = [
    "FIRST_YIELDS",
    "await_attention",
    "fill",
    "hand_over",
    "hash_counts",
    "is_brief",
    "lay_end_to_end",
    "post",
    "release",
    "resume",
    "row_of",
    "stop_progress",
    "suspended",
    "table_bytes",
    "take_finished",
    "test",
    "wait",
]
