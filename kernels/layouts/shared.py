"""What ranks share: the words in a host's memory, and the tags of MPI messages."""

import ctypes

from ringcoll.kernels.layouts.record import Record

CACHE_LINE_BYTES = 64
LINE_BYTES = 2 * CACHE_LINE_BYTES  # between words that different ranks write: processors fetch cache lines in pairs
HISTORY = 64  # calls that a rank remembers; more than a rank that only sends can run ahead
# Open MPI sends the messages of MPI_Comm_create_group as ordinary ones, so that call needs a tag of its own.
CONTROL_TAG, REGROUP_TAG, CREATE_TAG, UNUSED_TAG = range(32_760, 32_764)  # data takes the tags below these
SIGNATURE_WORDS = 16  # the first three are the count, a hash of the blocks' lengths, and one of the steps


class Header(Record):
    """Stands before a step's slots, and is their flag.

    The stamp is a 64-bit hash of every call's signature so far, plus the slice's number. So one
    comparison shows that the data is there and that the sender agrees on the call, and whatever an
    earlier call left at this address cannot pass for it. The writer stores it with release order
    after the slots, and readers load it with acquire order before them.
    """

    stamp: int
    note: int  # on emulated links, the time of arrival; otherwise, see loans.py


class Parcel(Record):
    """Stands before a block of a stream. Its stamp is a header's. A short block follows at once, and others a `Ring`.

    A rank's checksum is the XOR of a hash of every count that it sends or expects. So all ranks' checksums cancel
    if the counts meet, and each rank learns that about pairs that it is no part of.
    """

    stamp: int
    size: int
    checksum: int
    claims: int  # OPEN if the rank takes any counts, and CONSTRAINED if some would not fit


class Ring(Record):
    """Where a longer block passes. Each reader's receipt, a line further on, counts the bytes that it has taken.

    `written` and the receipts are stored with release order after the bytes are copied, and loaded with acquire order.
    """

    start: int  # from the start of the host's memory
    room: int  # or, where `start` is the block's own place, LENT in the heap and PULLED in its sender's process
    written: int


OPEN, CONSTRAINED = 1, 2
LENT, PULLED = -1, -2
PARCEL_BYTES = ctypes.sizeof(Parcel)
SHORT_BLOCK_BYTES = LINE_BYTES - PARCEL_BYTES


class LinkClock(Record):
    """An emulated link or port. The latest `PAUSES` spells in which it was idle follow, as a ring."""

    lock: int
    busy_until: int
    pauses: int  # so far


class Pause(Record):
    start: int
    end: int


PAUSES = 64
CLOCK_BYTES = ctypes.sizeof(LinkClock) + PAUSES * ctypes.sizeof(Pause)


class Entry(Record):
    """One call in a rank's history. Its signature follows. `call` is zero while it is rewritten."""

    call: int
    chain: int


ENTRY_BYTES = ctypes.sizeof(Entry) + 8 * SIGNATURE_WORDS

# Each rank has a desk: a line that counts its finished slices, its history, and its status.
# The count is stored with release order after the rank's last read of a frame, and loaded with
# acquire order before another rank writes that frame again.
DESK_ROUND_ENDS = 8
DESK_CLOSED = 24  # set when the rank will never touch this memory again
DESK_OPENING = 32  # on emulated links, one more than the slice whose first messages it is booking
DESK_HISTORY = LINE_BYTES
DESK_STATUS = DESK_HISTORY + HISTORY * ENTRY_BYTES
STATUS_BYTES = 2048
DESK_BYTES = DESK_STATUS + STATUS_BYTES
