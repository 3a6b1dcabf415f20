"""The table of segments, and what keeps it true: NumPy's allocator, PyTorch's deleter, and the handlers of a fork.

An array that has a segment names ringcoll's allocator, which so hears when it is freed or resized. A tensor's
storage names ringcoll's deleter. All memory still comes from those libraries' own allocators.

If arrays of one size come and go, the last few are kept as spares, with their pages moved, and given out again.
That is how a temporary that is new at each step comes to be shared.
"""

from ringcoll.kernels.dialect.builtins import address_of, rows, view
from ringcoll.kernels.dialect.functions import compiled, entry
from ringcoll.kernels.dialect.libc import allocate, deallocate, lock, unlock
from ringcoll.kernels.dialect.machine import quotient, remainder, round_up
from ringcoll.kernels.dialect.records import size_of
from ringcoll.kernels.dialect.types import NULL, Address, UInt8
from ringcoll.kernels.layouts.sharing import HUGE_PAGE_BYTES, SEGMENT_BUCKETS, SIZE_CLASSES, Owner, Segment, SizeClass
from ringcoll.kernels.memory import copy_aside
from ringcoll.kernels.sharing.pages import SHARING, discard, drop_snapshot, move_out, take_snapshot

_SEGMENT_BYTES = size_of(Segment)
_MOST_SPARE_BYTES = 64 << 20  # about what `malloc` itself holds back
_FREES_OF_A_TEMPORARY = 2
LEAST_SEGMENT_BYTES = 32 << 10


@compiled
def _bucket(data: Address) -> int:
    return (int(data) >> 4 ^ int(data) >> 12 ^ int(data) >> 20) & (SEGMENT_BUCKETS - 1)


@compiled
def find_segment(data: Address) -> Segment | None:
    """The caller holds the lock, as it does for the next two."""
    segment = SHARING.segments[_bucket(data)]
    while segment and segment.data != data:
        segment = segment.next
    return segment


@compiled
def _end_of_overlap(offset: int, size: int) -> int:
    """Of any twin that lies in this range of the heap, or zero."""
    for segment in SHARING.segments:
        while segment:
            end = segment.offset + len(segment.is_moved) * SHARING.page_bytes
            if segment.offset < offset + size and offset < end:
                return end
            segment = segment.next
    return 0


@compiled
def _find_room(size: int) -> int:
    """Twins go round the heap, so that a place is used again as late as may be. Returns zero if there is no room."""
    offset, has_wrapped = SHARING.next_offset, False
    while True:
        if offset + size > SHARING.end_offset:
            if has_wrapped:
                return 0
            offset, has_wrapped = SHARING.first_offset, True
            continue
        end = _end_of_overlap(offset, size)
        if not end:
            SHARING.next_offset = round_up(offset + size, HUGE_PAGE_BYTES)
            return offset
        offset = round_up(end, HUGE_PAGE_BYTES)


@compiled
def new_segment(owner: Owner) -> Segment | None:
    """Its twin lies at the same place in a huge page as it does."""
    data, size = owner.data, owner.size
    first_page = Address(int(data) & -SHARING.page_bytes)
    pages, lead = quotient(data + size - 1 - first_page, SHARING.page_bytes) + 1, int(first_page) & HUGE_PAGE_BYTES - 1
    offset = _find_room(lead + pages * SHARING.page_bytes)
    memory = allocate(_SEGMENT_BYTES + pages, zeroed=True) if offset else NULL
    if not memory:
        return None
    segment = view(Segment, memory)
    segment.data, segment.size, segment.first_page, segment.offset = data, size, first_page, offset + lead
    segment.is_moved, segment.next = rows(UInt8, memory + _SEGMENT_BYTES, pages), SHARING.segments[_bucket(data)]
    SHARING.segments[_bucket(data)], segment.is_tensor = segment, owner.storage is not None
    return segment


@compiled
def class_of(size: int) -> SizeClass:
    """The place for this size, which another may have."""
    return SHARING.sizes[remainder(size, SIZE_CLASSES)]


@compiled
def _free_segment(segment: Segment) -> None:
    earlier = SHARING.segments[_bucket(segment.data)]
    if earlier is segment:
        SHARING.segments[_bucket(segment.data)] = segment.next
    while earlier and earlier is not segment:
        if earlier.next is segment:
            earlier.next = segment.next
        earlier = earlier.next
    is_private = discard(segment)  # or else it is lost, as `malloc` must not give out shared pages
    if is_private and segment.is_tensor:
        SHARING.free_tensor(segment.data)
    elif is_private:
        SHARING.usual.free(SHARING.usual.context, segment.data, segment.size)
    SHARING.moves -= segment.moves
    deallocate(address_of(segment))


@compiled
def _keep_as_spare(segment: Segment) -> None:
    """The oldest go, if there are then too many."""
    newer: Segment | None = segment
    room = _MOST_SPARE_BYTES
    for index in range(len(SHARING.spares)):
        older = SHARING.spares[index]
        if newer and newer.size > room:
            _free_segment(newer)
            newer = None
        SHARING.spares[index], room = newer, room - (newer.size if newer else 0)
        if newer and not older:
            return
        newer = older
    if newer:
        _free_segment(newer)


@compiled
def _take_spare(size: int) -> Address:
    data = NULL
    lock(SHARING.lock)
    for index, spare in enumerate(SHARING.spares):
        if spare and spare.size == size and not data:
            data, SHARING.spares[index], SHARING.wants_handler = spare.data, None, False
    unlock(SHARING.lock)
    return data


@entry
@compiled
def array_malloc(context: Address, size: int) -> Address:
    spare = _take_spare(size) if size >= LEAST_SEGMENT_BYTES else NULL
    return spare or SHARING.usual.malloc(context, size)


@entry
@compiled
def array_free(context: Address, data: Address, size: int) -> None:
    if SHARING.segments[_bucket(data)]:
        lock(SHARING.lock)
        segment = find_segment(data)
        if segment:
            history = class_of(segment.size)
            history.frees += history.size == segment.size
            if SHARING.is_on and history.frees >= _FREES_OF_A_TEMPORARY and not segment.is_spoilt:
                SHARING.wants_handler = True
                _keep_as_spare(segment)
            else:
                _free_segment(segment)
        unlock(SHARING.lock)
        if segment:
            return
    SHARING.usual.free(context, data, size)


@entry
@compiled
def array_realloc(context: Address, data: Address, size: int) -> Address:
    lock(SHARING.lock)
    segment = find_segment(data)
    if segment:
        moved = SHARING.usual.realloc(context, NULL, max(size, 1))
        if moved:
            copy_aside(moved, data, min(size, segment.size))
            _free_segment(segment)
    unlock(SHARING.lock)
    return moved if segment else SHARING.usual.realloc(context, data, size)


@entry
@compiled
def tensor_free(data: Address) -> None:
    lock(SHARING.lock)
    segment = find_segment(data)
    if segment:
        _free_segment(segment)
    unlock(SHARING.lock)
    if not segment:
        SHARING.free_tensor(data)


@entry
@compiled
def before_fork() -> None:
    """A child must get the arrays as they are now, and the parent may change them as soon as it goes on."""
    lock(SHARING.lock)
    for segment in SHARING.segments:
        while segment:
            if segment.moved_bytes:
                take_snapshot(segment)
            segment = segment.next


@entry
@compiled
def after_fork_in_parent() -> None:
    for segment in SHARING.segments:
        while segment:
            drop_snapshot(segment)
            segment = segment.next
    unlock(SHARING.lock)


@entry
@compiled
def after_fork_in_child() -> None:
    """The heap is the parent's, so the child never touches it again."""
    for segment in SHARING.segments:
        while segment:
            move_out(segment, 0, len(segment.is_moved))
            drop_snapshot(segment)
            segment = segment.next
    SHARING.is_on, SHARING.descriptor = False, -1
    unlock(SHARING.lock)
