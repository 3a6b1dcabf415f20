"""The step table: one rank's program, for any count."""

from ringcoll.kernels.layouts.record import Record

# Where an operand lives.
INPUT, OUTPUT, FRAME = range(3)
# What a step waits for.
LANE, FLAG, MESSAGE = range(3)
# Which part of a shared array may stand in for a move's slot. The last marks the move that a reader
# has already made, where the input was lent for the result.
LENDS_NOTHING, LENDS_INPUT, LENDS_INPUT_IF_APART, LENDS_INPUT_FOR_RESULT, LENDS_OUTPUT, RECEIVES_IN_PLACE = range(6)
NO_REQUEST = NO_REGION = -1
MOST_SLICES = 32  # in flight at once


class Lane(Record):
    first_step: int
    end_step: int
    front: int = 0  # on emulated links, the oldest slice that it has not finished


class StepRow(Record):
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


class Hold(Record):
    """An emulated link or port that a message occupies."""

    clock: int  # the address of its LinkClock
    fs_per_byte: int
    message_ns: int  # beyond the bytes' time
    share: float  # of the message's bytes
    counter: int  # the address of the bytes that this rank has sent over it


class Chunk(Record):
    """Its ends are fractions of its block's length, as the bits of doubles."""

    block: int
    start: int
    stop: int


class SlotRow(Record):
    host: int
    extent: int  # the chunk whose length it has. Where blocks change places, each source rank has its own extents
    widening: int


class HostRow(Record):
    ranks: int
    regions: int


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
    # For the binder. It sees every host's slots, so that all hosts come to the same slicing.
    chunks: int
    chunk_count: int
    blocked: int
    transposes: int
    slots: int  # this host's come first, region by region
    slot_count: int
    region_ends: int  # for each of this host's regions, the slot after its last
    region_writers: int  # and the place among the host's ranks of the one that fills it. They are in that order
    region_count: int
    hosts: int
    host_count: int
