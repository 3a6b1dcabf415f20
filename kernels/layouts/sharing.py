"""What a process keeps of the arrays and tensors whose pages it has moved into its shared heap."""

from collections.abc import Callable

from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.dialect.types import Address, Borrowed, CInt, Embedded, Span, UInt8
from ringcoll.kernels.layouts.cpython import ArrayObject, Storage
from ringcoll.kernels.layouts.words import Word

HUGE_PAGE_BYTES = 2 << 20
SEGMENT_BUCKETS, SIZE_CLASSES, MOST_SPARES, TRIALS = 256, 251, 8, 256


class Allocator(Record):
    """NumPy's PyDataMemAllocator."""

    context: Address
    malloc: Callable[[Address, int], Address]
    calloc: Callable[[Address, int, int], Address]
    realloc: Callable[[Address, Address, int], Address]
    free: Callable[[Address, Address, int], None]


class Owner(Record):
    """What owns a buffer's memory: a NumPy array, or a tensor's storage."""

    array: ArrayObject | None
    storage: Storage | None
    data: Address
    size: int
    is_followed: bool  # it frees the memory through ringcoll


class Segment(Record):
    """An array's memory, and its twin in the heap. A page that has been moved is one and the same in both."""

    next: "Segment | None"  # in its bucket
    data: Address
    size: int
    first_page: Address
    offset: int  # of that page's twin, in the heap
    is_moved: Span[UInt8]  # by page
    moved_bytes: int
    moves: int
    is_tensor: bool  # its memory is from PyTorch's allocator
    is_spoilt: bool  # a call on it has failed, so a peer may yet write to the twin
    snapshot: Address  # during a fork: a copy of its pages for the child


class SizeClass(Record):
    """The history of the arrays of one size, by which it is judged whether moving one more will pay."""

    size: int
    misses: int  # calls on pages that are not moved, since the last move
    credit: int
    frees: int  # of arrays that had moved pages


class Trial(Record):
    """Whether the calls of one collective on arrays of one size gain from sharing them."""

    key: int
    calls: int  # since the trial began
    start_ns: int  # of the timed calls in this window
    timed_bytes: int
    shared_ns_a_byte: float  # in the last window that had shared arrays
    votes_for: int
    votes_against: int
    is_decided: bool
    shares: bool  # the last decision
    rest: int  # the count of calls at which the next trial begins


class Sharing(Record):
    """The one record of a process. `lock` guards the segments and the spares, as NumPy may call without the GIL."""

    lock: Embedded[Word]
    is_on: bool
    descriptor: CInt
    heap: Address
    page_bytes: int
    first_offset: int  # these two bound the part of the heap that is for twins
    end_offset: int
    next_offset: int
    moved_bytes: int
    most_moved_bytes: int
    moves: int  # into the segments that there are now
    segments: Span[Segment | None]  # buckets, by the address of the data
    spares: Span[Segment | None]  # freed ones, which NumPy gets again for arrays of their sizes; the newest is first
    sizes: Span[SizeClass]
    trials: Span[Trial]  # by a hash of their keys
    usual: Allocator  # NumPy's own
    usual_handler: Borrowed  # the capsule that names it
    handler: Borrowed  # and the one that names ringcoll's
    wants_handler: bool  # a spare has gone unused, so this thread's arrays may not come from ringcoll's
    usual_deleter: Address  # PyTorch's, of the memory from its allocator
    free_tensor: Callable[[Address], None]  # the same, to call
    deleter: Address  # ringcoll's, or null while tensors cannot be shared
    # Python functions, which `runtime/memory/sharing.py` describes.
    may_move_pages: Borrowed
    use_handler: Borrowed
