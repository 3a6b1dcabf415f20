"""What ranks share: the words in a host's memory, and the tags of MPI messages."""

import ctypes

from ringcoll.kernels.layouts.record import Record

CACHE_LINE_BYTES = 64
LINE_BYTES = 2 * CACHE_LINE_BYTES  # between words that different ranks write: processors fetch cache lines in pairs
HISTORY = 64  # calls that a rank remembers; more than a rank that only sends can run ahead
# Open MPI sends the messages of MPI_Comm_create_group as ordinary ones, so that call needs a tag of its own.
CONTROL_TAG, REGROUP_TAG, CREATE_TAG, FIRST_DATA_TAG = range(4)
SIGNATURE_WORDS = 14


class Header(Record):
    """Stands before a step's slots, and is their flag.

    The stamp is a 64-bit hash of every call's signature so far, plus the slice's number. So one
    comparison shows that the data is there and that the sender agrees on the call, and whatever an
    earlier call left at this address cannot pass for it. The writer stores it with release order
    after the slots, and readers load it with acquire order before them.
    """

    stamp: int
    note: int  # on emulated links, the time of arrival; otherwise, see loans.py


class Entry(Record):
    """One call in a rank's history. Its signature follows. `call` is zero while it is rewritten."""

    call: int
    chain: int


ENTRY_BYTES = ctypes.sizeof(Entry) + 8 * SIGNATURE_WORDS

# Each rank has a desk: a line that counts its finished slices, its history, and its status.
# The count is stored with release order after the rank's last read of a frame, and loaded with
# acquire order before another rank writes that frame again.
DESK_ROUND_ENDS = 8
DESK_HISTORY = LINE_BYTES
DESK_STATUS = DESK_HISTORY + HISTORY * ENTRY_BYTES
STATUS_BYTES = 2048
DESK_BYTES = DESK_STATUS + STATUS_BYTES
