"""The plan: a table bound to a count, a type and an operation."""

from ringcoll.kernels.layouts.record import Record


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
