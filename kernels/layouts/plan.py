"""A plan: how one kind of call runs, for a range of sizes. Python fills in what does not depend on the length."""

from ringcoll.kernels.layouts.record import Record

UNDER_WAY, CARRIED, LOST = range(3)  # a request's handle, where Python threads carry the messages


class Pool(Record):
    """Frames that slices use in turn."""

    frames: int
    frame_bytes: int
    frame_mask: int  # the frame count, a power of two, less one
    bytes_per_rank: int


class Extent(Record):
    length: int  # elements in the whole chunk
    piece: int  # elements of it in each slice


class RegionRow(Record):
    """A header and the slots behind it. An MPI message is one region."""

    offset: int
    size: int


class Request(Record):
    handle: int = 0
    pending: int = 0


class Argument(Record):
    """An operand as a fold kernel takes it."""

    address: int
    widening: int


class Field(Record):
    """A number inside a record that `minloc` or `maxloc` folds."""

    offset: int
    size: int
    kind: int  # NumPy's letter for it
    infinity: int  # its bits, in a float
    swapped: int


class Located(Record):
    value: Field
    index: Field
    wants_largest: int


class Courier(Record):
    """One block on its way between this rank and a peer, or to all the other ranks of its host at once."""

    peer: int
    parcel: int  # an offset into the frame, or where `remote`, the address of a buffer for MPI
    remote: int = 0
    readers: int = 0  # of one that leaves: how many receipts there are. Of one that arrives: which is this rank's
    size: int = 0
    moved: int = 0
    stage: int = 0
    request: Request = None  # type: ignore[assignment]


class Stream(Record):
    """A schedule whose messages go straight from input to output, so that their lengths may travel with them."""

    sends: int
    send_count: int
    receives: int
    receive_count: int
    mutual: int  # every rank hears from every other
    small_start: int  # this rank's part of a frame of each pool
    small_bytes: int
    large_start: int
    large_bytes: int
    message_bytes: int  # the most in one MPI message


class Binding(Record):
    """The part of a plan that follows from a call's lengths."""

    lengths: int = 0  # a hash of them, so that a repeat need not bind again
    slices: int = 0
    window: int = 0  # slices in flight
    pool: Pool = None  # type: ignore[assignment]
    lends: int = 0
    pulls: int = 0
    slowdown: int = 0  # stretches the times of emulated links


class Outflow(Record):
    """How this rank fills a plan's staging slots. `executor/outflow.py` explains it."""

    least_gain: int  # a trial votes for streaming if that was so many times faster
    until_trial: int = 0  # bytes
    votes: int = 0
    streams: int = 0
    pulls: int = 0  # in the running call, readers may copy from this rank's own arrays


class Plan(Record):
    """It has a table or a stream. With neither, it says that the ranks must first tell each other their counts."""

    key: int
    next: int
    first_bytes: int
    last_bytes: int
    binding: Binding
    table: int
    stream: int
    signature: int
    digest: int  # of the signature
    leaves_early: int  # the rank may finish before it has heard from every other
    # A slice has this share of the buffer, within these limits.
    slice_parts: int
    least_slice_bytes: int
    most_slice_bytes: int
    window: int
    lane_window: int  # slices in one lane at a time on emulated links, and zero on real ones
    pace_bytes: int  # on emulated links, a slice that is smaller has messages too small for the host to keep up
    small: Pool
    large: Pool
    stays_near: int  # a rank's regions go in its own share of a frame, whose pages are on its NUMA node
    lending_bytes: int  # from this size, a saved copy outweighs a last wait
    pulling_bytes: int  # from this size, so does having the kernel copy from an array that is not shared
    outflow: Outflow
    item_bytes: int
    fold: int
    located: int  # where it is not zero, the fold is `minloc` or `maxloc`
    divisor: int
    identity: int  # an element of the fold over no ranks, where that is this rank's result
    # What the binder writes.
    extents: int
    offsets: int
    regions: int
    host_bytes: int
    # The executor's working memory, with a row for each slice in flight.
    cursors: int
    times: int
    requests: int
    arguments: int
