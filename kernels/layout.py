"""The records that Python and the compiled executor share. Importing this loads no compiler.

Every field is a 64-bit integer. A field called after a record, or in the plural, is an address.
"""

import ctypes
from typing import TYPE_CHECKING, Any, dataclass_transform

CACHE_LINE_BYTES = 64
LINE_BYTES = 2 * CACHE_LINE_BYTES  # between words that different ranks write: processors fetch cache lines in pairs
HISTORY = 64  # calls that a rank remembers; more than a rank that only sends can run ahead
MEMO_SETS, MEMO_WAYS = 128, 4  # with one way, two calls in a loop would often evict each other
METHODS = 32  # that can be compiled
# Open MPI sends the messages of MPI_Comm_create_group as ordinary ones, so that call needs a tag of its own.
CONTROL_TAG, REGROUP_TAG, CREATE_TAG, FIRST_DATA_TAG = range(4)

# Where an operand lives.
INPUT, OUTPUT, FRAME = range(3)
# What a step waits for.
LANE, FLAG, MESSAGE = range(3)
# Which part of a shared array may stand in for a move's slot. The last marks the move that a reader
# has already made, where the input was lent for the result.
LENDS_NOTHING, LENDS_INPUT, LENDS_INPUT_IF_APART, LENDS_INPUT_FOR_RESULT, LENDS_OUTPUT, RECEIVES_IN_PLACE = range(6)
# An array of a repeated call: one of its two buffers, or one that it makes for the result.
FIRST, SECOND, FRESH, NO_ARRAY = range(4)
NO_REQUEST = NO_REGION = -1


class _FieldsFromAnnotations(type(ctypes.Structure)):  # type: ignore[misc]
    def __init__(cls, *arguments: Any) -> None:
        super().__init__(*arguments)
        if cls.__annotations__:
            cls._fields_ = [(name, ctypes.c_int64) for name in cls.__annotations__]


if TYPE_CHECKING:

    @dataclass_transform()
    class Record(ctypes.Structure): ...

else:

    class Record(ctypes.Structure, metaclass=_FieldsFromAnnotations):
        """A C structure whose annotations are its fields. Fields that are not given start at zero."""


# The step table: one rank's program, for any count.


class Lane(Record):
    first_step: int
    end_step: int
    front: int = 0  # on emulated links, the oldest slice that it has not finished


class Step(Record):
    first_wait: int
    end_wait: int
    first_move: int
    end_move: int
    first_send: int
    end_send: int
    relays: int  # its sends only pass slots on, so they need not wait for its moves


class Wait(Record):
    kind: int
    index: int  # a lane, or the region that holds the flag or message
    mark: int = 0  # the step that the lane must pass, or the message's request
    peer: int = 0


class Move(Record):
    """Fold `sources` operands and write the `targets` that follow them, for one chunk."""

    extent: int
    first_operand: int
    sources: int
    targets: int
    widening: int  # 1 where the result is a 16-bit float's partial sum, which takes twice the bytes
    finishes: int  # the result is final, so it is rounded and averaged
    loan: int = LENDS_NOTHING


class Operand(Record):
    base: int
    place: int  # an index into the plan's offsets
    widening: int
    lender: int  # the region whose header says whether a shared array stands in for this slot


class Transfer(Record):
    """A send, or a receive over MPI."""

    peer: int
    region: int
    request: int  # NO_REQUEST where the peer shares this rank's memory
    tag: int = 0
    # On emulated links:
    first_hold: int = 0
    end_hold: int = 0
    latency_ns: int = 0
    switch_ns: int = 0


class Hold(Record):
    """An emulated link or port that a message occupies."""

    clock: int  # the address of its busy-until time
    fs_per_byte: int
    counter: int  # the address of the bytes that this rank has sent over it


class Table(Record):
    lanes: int
    lane_count: int
    steps: int
    step_count: int
    waits: int
    moves: int
    operands: int
    sends: int
    holds: int
    receives: int
    receive_count: int
    request_count: int
    tag_count: int
    sends_only: int  # the rank may finish before it has heard from every other
    # Working memory, with a row for each slice in flight.
    cursors: int
    times: int
    requests: int
    arguments: int


# The plan: a table bound to a count, a type and an operation.


class Extent(Record):
    length: int  # elements in the whole chunk
    piece: int  # elements of it in each slice


class Region(Record):
    """A header and the slots behind it. An MPI message is one region."""

    offset: int
    size: int


class Plan(Record):
    table: int
    signature: int
    digest: int  # of the signature
    extents: int
    offsets: int
    regions: int
    slices: int
    window: int  # slices in flight
    lane_window: int  # slices in one lane at a time on emulated links, and zero on real ones
    frames: int
    frame_bytes: int
    frame_mask: int  # the frame count, a power of two, less one
    item_bytes: int
    input_bytes: int
    output_bytes: int
    alias_offset: int  # the one distance from input to output at which they may overlap
    fold: int
    divisor: int
    brief: int  # so short that releasing the interpreter's lock would cost more than it gives
    lends: int  # the call is large enough for a saved copy to outweigh a last wait
    cold_bytes: int  # arrays of this size do not stay in this rank's share of the cache
    slowdown: int = 0  # stretches the times of emulated links


SIGNATURE_WORDS = 14


# Memory that a host's ranks share.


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


# One rank's own state.


class Request(Record):
    handle: int
    pending: int


class Argument(Record):
    """An operand as a fold kernel takes it."""

    address: int
    widening: int


class Event(Record):
    """A step that fired, for the trace."""

    step: int
    slice: int
    start_ns: int
    end_ns: int


class Memo(Record):
    """How to repeat the calls that have one key. Without a plan, it says that they need Python."""

    key: int
    plan: int = 0
    source: int = 0
    source_offset: int = 0
    target: int = 0
    target_offset: int = 0
    result: int = 0
    allocate: int = 0  # the Python function that makes a fresh result
    counter: int = 0  # the address of a count of the repeats


class Method(Record):
    """A Python method that has a compiled one in its place."""

    state_offset: int  # where its owner keeps an array that lies over the `State`
    function: int
    learner: int  # takes a key and then the function's arguments, and may leave a memo
    positional_buffers: int
    first_name: int = 0  # the interned names of the buffers
    second_name: int = 0


class State(Record):
    gate: int = 0  # while this is not zero, every call goes through Python
    busy: int = 0
    ended: int = 0  # the communicator has failed or closed
    memos: int = 0
    array_type: int = 0
    integer_types: int = 0  # this list and the next end in zero
    constant_types: int = 0
    text_type: int = 0
    list_type: int = 0
    tuple_type: int = 0
    tuple_header_bytes: int = 0
    none: int = 0
    true: int = 0
    false: int = 0
    supervisor: int = 0  # the Python function that takes over a stalled call

    alarm: int = 0  # a word that the host's ranks share: the first call that cannot finish, or zero
    desk: int = 0
    desks: int = 0
    desk_count: int = 0
    all_done: int = 0  # slices that every rank of the host is known to have finished
    bytes_to: int = 0
    heap: int = 0
    heap_bytes: int = 0
    copy: int = 0
    spins: int = 0
    yield_ns: int = 0
    poll_ns: int = 0
    events: int = 0
    event_count: int = 0
    event_limit: int = 0  # zero unless tracing

    call: int = 0
    chain: int = 0
    plan: int = 0
    input: int = 0
    output: int = 0
    # Slices are numbered on from call to call.
    first_slice: int = 0
    started: int = 0
    finished: int = 0
    end_slice: int = 0
    idle_since_ns: int = 0
    lent: int = 0  # peers read this rank's arrays in this call, so it must outstay them
    borrowed: int = 0

    # On emulated links:
    round: int = 0
    round_start_ns: int = 0
    clock_ns: int = 0  # when the latest step was due
    entered_ns: int = 0
    paced_ns: int = 0  # wall time in all calls
    late_ns: int = 0  # the part of it by which they ended after they were due

    remote: int = 0  # some peer is reached through MPI
    may_poll: int = 0  # MPI may be called from the running thread
    mpi_error: int = 0
    comm: int = 0
    byte_type: int = 0
    any_source: int = 0
    tag_limit: int = 0
    isend: int = 0
    issend: int = 0
    irecv: int = 0
    test: int = 0
    iprobe: int = 0
    flag: int = 0  # MPI writes a C int to this address, and its status after it
