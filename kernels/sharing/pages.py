"""Moves a segment's pages into the heap and out again. They keep their addresses and their content."""

from ringcoll.kernels.dialect.builtins import rows
from ringcoll.kernels.dialect.functions import c_function, compiled, static
from ringcoll.kernels.dialect.machine import quotient, round_up
from ringcoll.kernels.dialect.types import NULL, Address, CInt
from ringcoll.kernels.layouts.sharing import HUGE_PAGE_BYTES, Segment, Sharing
from ringcoll.kernels.memory import copy_aside

SHARING = static(Sharing)
_READ_WRITE = 3
_SHARED, _PRIVATE, _FIXED, _ANONYMOUS, _POPULATE = 0x1, 0x2, 0x10, 0x20, 0x8000
_MAY_MOVE_TO, _PUNCH_HOLE, _COLLAPSE = 3, 3, 25  # flags of mremap, fallocate and madvise
_PIECE_BYTES = 4 * HUGE_PAGE_BYTES  # which exists twice while it is moved


# fmt: off
@c_function
def mmap(address: Address, size: int, protection: CInt, flags: CInt, descriptor: CInt, offset: int) -> Address: ...
@c_function
def mremap(address: Address, size: int, new_size: int, flags: CInt, new_address: Address) -> Address: ...
@c_function
def munmap(address: Address, size: int) -> CInt: ...
@c_function
def madvise(address: Address, size: int, advice: CInt) -> CInt: ...
@c_function
def fallocate(descriptor: CInt, mode: CInt, offset: int, size: int) -> CInt: ...
@c_function
def memchr(start: Address, byte: CInt, size: int) -> Address: ...
# fmt: on


@compiled
def page_of(segment: Segment, address: Address) -> int:
    return quotient(address - segment.first_page, SHARING.page_bytes)


@compiled
def twin_of(segment: Segment, address: Address) -> Address:
    return SHARING.heap + segment.offset + (address - segment.first_page)


@compiled
def _start_of(segment: Segment, page: int) -> Address:
    return segment.first_page + page * SHARING.page_bytes


@compiled
def next_page(segment: Segment, page: int, end: int, is_moved: bool) -> int:
    """The first from this one on that is moved, or that is not. With none, the end."""
    found = memchr(segment.is_moved[page:].address, is_moved, end - page) if page < end else NULL
    return found - segment.is_moved.address if found else end


@compiled
def _mark(segment: Segment, first: int, end: int, is_moved: bool) -> None:
    for page in range(first, end):
        segment.is_moved[page] = is_moved
    change = (end - first) * SHARING.page_bytes * (1 if is_moved else -1)
    segment.moved_bytes += change
    SHARING.moved_bytes += change


@compiled
def _reserve(twin: Address, size: int) -> bool:
    """Take the memory now, as running out at a later touch would be a SIGBUS. Huge pages are taken where they fit."""
    offset = twin - SHARING.heap
    for huge in range(round_up(offset, HUGE_PAGE_BYTES), offset + size - HUGE_PAGE_BYTES + 1, HUGE_PAGE_BYTES):
        if fallocate(SHARING.descriptor, 0, huge, SHARING.page_bytes) == 0:
            rows(int, SHARING.heap + huge, 1)[0] = 0  # an empty range is not collapsed
            madvise(SHARING.heap + huge, HUGE_PAGE_BYTES, _COLLAPSE)
    return fallocate(SHARING.descriptor, 0, offset, size) == 0


@compiled
def _move_run(segment: Segment, first: int, end: int) -> bool:
    start, stop = _start_of(segment, first), _start_of(segment, end)
    while start < stop:
        size, twin = min(stop - start, _PIECE_BYTES - (int(start) & HUGE_PAGE_BYTES - 1)), twin_of(segment, start)
        if not _reserve(twin, size):
            return False
        copy_aside(twin, start, size)
        if (
            mmap(start, size, _READ_WRITE, _SHARED | _FIXED | _POPULATE, SHARING.descriptor, twin - SHARING.heap)
            != start
        ):
            return False
        if size >= HUGE_PAGE_BYTES:
            madvise(start, size, _COLLAPSE)
        _mark(segment, page_of(segment, start), page_of(segment, start + size), is_moved=True)
        start += size
    return True


@compiled
def _reserve_page(segment: Segment, page: int) -> bool:
    return _reserve(twin_of(segment, _start_of(segment, page)), SHARING.page_bytes)


@compiled
def move_in(segment: Segment, first: int, end: int) -> bool:
    """Nothing may write to these pages meanwhile. The twins of the two beside them are reserved too."""
    if not (_reserve_page(segment, max(first - 1, 0)) and _reserve_page(segment, min(end, len(segment.is_moved) - 1))):
        return False
    first = next_page(segment, first, end, is_moved=False)
    while first < end:
        stop = next_page(segment, first, end, is_moved=True)
        if not _move_run(segment, first, stop):
            return False
        first = next_page(segment, stop, end, is_moved=False)
    return True


@compiled
def _private_memory(address: Address, size: int) -> Address:
    """At this address, or anywhere if it is null. Returns null if there is none."""
    memory = mmap(address, size, _READ_WRITE, _PRIVATE | _ANONYMOUS | (_FIXED if address else 0), -1, 0)
    return memory if int(memory) != -1 else NULL


@compiled
def take_snapshot(segment: Segment) -> None:
    """Copy the moved pages to private memory, if there is any."""
    end = len(segment.is_moved)
    segment.snapshot, first = _private_memory(NULL, end * SHARING.page_bytes), next_page(segment, 0, end, is_moved=True)
    while segment.snapshot and first < end:
        stop, start = next_page(segment, first, end, is_moved=False), _start_of(segment, first)
        copy_aside(segment.snapshot + (start - segment.first_page), start, _start_of(segment, stop) - start)
        first = next_page(segment, stop, end, is_moved=True)


@compiled
def drop_snapshot(segment: Segment) -> None:
    if segment.snapshot:
        munmap(segment.snapshot, len(segment.is_moved) * SHARING.page_bytes)
    segment.snapshot = NULL


@compiled
def move_out(segment: Segment, first: int, end: int) -> None:
    """Make these pages private again, from the snapshot if there is one. Nothing may write to them meanwhile.

    With no memory for a copy, each is copied when it is first written to.
    """
    first = next_page(segment, first, end, is_moved=True)
    while first < end:
        stop, start = next_page(segment, first, end, is_moved=False), _start_of(segment, first)
        size, place = _start_of(segment, stop) - start, start - segment.first_page
        copy = segment.snapshot + place if segment.snapshot else _private_memory(NULL, size)
        if copy and not segment.snapshot:
            copy_aside(copy, start, size)
        if not copy or mremap(copy, size, size, _MAY_MOVE_TO, start) != start:
            mmap(start, size, _READ_WRITE, _PRIVATE | _FIXED, SHARING.descriptor, segment.offset + place)
        _mark(segment, first, stop, is_moved=False)
        first = next_page(segment, stop, end, is_moved=True)


@compiled
def discard(segment: Segment) -> bool:
    """Give `malloc` private pages again, with any content, and the twin's memory back to the system."""
    end, is_private = len(segment.is_moved), True
    first = next_page(segment, 0, end, is_moved=True)
    while first < end:
        stop, start = next_page(segment, first, end, is_moved=False), _start_of(segment, first)
        size = _start_of(segment, stop) - start
        is_private &= _private_memory(start, size) == start
        _mark(segment, first, stop, is_moved=False)
        first = next_page(segment, stop, end, is_moved=True)
    if SHARING.descriptor >= 0:
        fallocate(SHARING.descriptor, _PUNCH_HOLE, segment.offset, end * SHARING.page_bytes)
    return is_private
