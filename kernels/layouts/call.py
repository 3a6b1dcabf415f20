"""A checked call, as the executor takes it: whoever made it, and whatever its buffers were."""

from ringcoll.kernels.layouts.record import Record

# The collectives, and then the calls that run one of them under a name of their own.
CALLS = (
    "all_reduce", "reduce", "scan", "exclusive_scan", "reduce_scatter", "broadcast", "all_gather", "all_to_all",
    "gather", "scatter", "barrier", "empty", "split", "counts",
)  # fmt: skip
ALL_REDUCE, REDUCE, SCAN, EXCLUSIVE_SCAN, REDUCE_SCATTER, BROADCAST, ALL_GATHER, ALL_TO_ALL = range(8)
GATHER, SCATTER, BARRIER, EMPTY, SPLIT, COUNTS = range(8, len(CALLS))

# Who knows the blocks' lengths: every rank knows all, or each only those that it sends and receives.
KNOWN, RAGGED, COUNTED = range(3)  # the last is a ragged call whose ranks have since told each other
ANY_LENGTH = -1
ENDLESS = 1 << 62
STRIDED_INPUT, STRIDED_OUTPUT = 1 << 60, 1 << 61  # made-up addresses for arrays with gaps, above all real ones


class Element(Record):
    """A type of array element. Its key is the address of a dtype."""

    key: int
    next: int
    dtype: int
    item_bytes: int
    identity: int  # the element of the same type in the machine's byte order
    swap_bytes: int  # the unit in which bytes are reversed, or zero in the machine's own order
    operations: int  # a bit for each that it has


class Axis(Record):
    length: int
    stride: int


class Run(Record):
    """Adjacent bytes of an item."""

    offset: int
    end: int  # the item's bytes up to and including these


class Strides(Record):
    """Where the bytes of a buffer with gaps lie. The innermost axis is first, and the last one is ENDLESS."""

    axes: int
    axis_count: int
    runs: int
    run_count: int
    item_bytes: int
    swap_bytes: int = 0


class Side(Record):
    """The input or the output. Its counts and starts are bytes, with the gaps of its strides left out.

    They are by block where the lengths are KNOWN, and by peer where they are RAGGED.
    """

    address: int
    strides: int
    size: int
    counts: int
    starts: int
    peer_strides: int  # if each peer's block has strides of its own. Its start is then its distance in memory


class Call(Record):
    kind: int
    name: int
    element: int
    operation: int
    root: int
    lengths: int
    runs_ahead: int  # a receiver need not wait to hear that the other ranks agree
    algorithm: int  # a Python object, or zero for `auto`
    algorithm_hash: int
    size: int  # bytes in the whole buffer, by which the schedule is chosen
    count: int  # this and the next must be equal on all ranks
    counts_hash: int
    blocks: int  # each block's bytes
    row_words: int  # from one source rank's blocks to the next one's, where they differ
    in_place: int
    plan: int
    input: Side
    output: Side
    # Of a stream:
    claims: int
    checksum: int
    kept_bytes: int  # copied so far of the rank's block for itself
    is_suspect: int  # the ranks' counts may not meet
    misfit: int  # one more than the first peer whose block has another length than this rank expects
    misfit_bytes: int
