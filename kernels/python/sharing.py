"""Has a call use its arrays' twins in the shared heap, and decides when to move an array's pages there.

Only the pages that lie wholly inside a call's buffer are moved, as other threads may be writing to the rest. A page at
either end that is not moved is copied to its twin when the call starts, and back when it ends.

A move costs about ten copies. So it waits for several calls on arrays of one size, and a size whose moves have not
paid must first earn the next one.
"""

from ringcoll.kernels.dialect.builtins import address_of, call, clear, on_stack
from ringcoll.kernels.dialect.functions import compiled, inlined, with_gil
from ringcoll.kernels.dialect.libc import lock, now_ns, unlock
from ringcoll.kernels.dialect.machine import mix
from ringcoll.kernels.dialect.types import Address
from ringcoll.kernels.layouts.collectives import Collective, Holds
from ringcoll.kernels.layouts.memory import Side
from ringcoll.kernels.layouts.python import Buffer, Client, Job
from ringcoll.kernels.layouts.sharing import TRIALS, Owner, Segment, SizeClass
from ringcoll.kernels.python.objects import is_true
from ringcoll.kernels.python.owners import find_owner, follow
from ringcoll.kernels.sharing.pages import SHARING, move_in, move_out, next_page, page_of, twin_of
from ringcoll.kernels.sharing.segments import LEAST_SEGMENT_BYTES, class_of, find_segment, new_segment
from ringcoll.kernels.sharing.trials import should_share

_MISSES_BEFORE_A_MOVE = 4
_MOST_MOVES = 4096  # each adds two mappings, of which Linux allows a process 65,530
# A move that is used 8 times pays for the next. With none used again, there is one in 64 calls.
_MOVE_COST, _HIT_CREDIT, _MISS_CREDIT, _FIRST_CREDIT, _MOST_CREDIT = 128, 16, 2, 256, 2048


@compiled
def _is_dense(side: Side, holds: Holds) -> bool:
    """Whether all the bytes from its address on are the call's. Blocks with counts may have gaps between them."""
    end = 0
    for peer in range(len(side.counts) if holds == Holds.ALL_BLOCKS else 0):
        if side.counts[peer] and side.starts[peer] != end:
            return False
        end += side.counts[peer]
    return not side.layout


@with_gil
def _is_in_use(client: Client, side: Side) -> bool:
    """Whether a call that is pending before this one may be writing to the buffer."""
    job = client.first_detached
    while job:
        task, source, target = job.task, job.source.side, job.target.side
        output = source if task.call.in_place and (source.home or source.size > target.size) else target
        first = output.home or output.address
        if task.copy_to or (output.size and not _is_dense(output, job.traits.output)):
            return True
        if first < side.address + side.size and side.address < first + output.size:
            return True
        job = job.next
    return False


@compiled
def _history_of(size: int) -> SizeClass:
    history = class_of(size)
    if history.size != size:
        clear(history)
        history.size, history.credit = size, _FIRST_CREDIT
    return history


@compiled
def _whole_pages(segment: Segment, start: Address, size: int) -> tuple[int, int]:
    return page_of(segment, start + SHARING.page_bytes - 1), page_of(segment, start + size)


@with_gil
def _move(client: Client, owner: Owner, side: Side) -> Segment | None:
    """Count a call on pages that are not moved, and move them if that is due."""
    history = _history_of(owner.size)
    history.misses, history.credit = history.misses + 1, min(history.credit + _MISS_CREDIT, _MOST_CREDIT)
    if SHARING.wants_handler and history.frees and owner.array:
        SHARING.wants_handler = False
        call(SHARING.use_handler)
    if history.misses < _MISSES_BEFORE_A_MOVE or history.credit < 0 or _is_in_use(client, side):
        return None
    history.misses, history.credit = 0, history.credit - _MOVE_COST
    is_full = SHARING.moves >= _MOST_MOVES or SHARING.moved_bytes + side.size > SHARING.most_moved_bytes
    if is_full or not is_true(call(SHARING.may_move_pages)):
        return None
    lock(SHARING.lock)
    segment, has_moved = find_segment(owner.data) or new_segment(owner), False
    if segment and not segment.is_spoilt:
        follow(owner)
        first, end = _whole_pages(segment, side.address, side.size)
        has_moved = move_in(segment, first, end)
        segment.moves, SHARING.moves = segment.moves + 1, SHARING.moves + 1
    unlock(SHARING.lock)
    return segment if has_moved else None


@compiled
def _find_moved(owner: Owner, side: Side) -> Segment | None:
    """The segment of an array, if all the whole pages of this buffer in it are moved."""
    lock(SHARING.lock)
    segment = find_segment(owner.data)
    unlock(SHARING.lock)
    if not segment or segment.is_spoilt or side.address + side.size > owner.data + segment.size:
        return None
    first, end = _whole_pages(segment, side.address, side.size)
    if next_page(segment, first, end, is_moved=False) < end:
        return None
    history = _history_of(segment.size)
    history.credit = min(history.credit + _HIT_CREDIT, _MOST_CREDIT)
    return segment


@inlined
@with_gil
def _can_share(owner: Owner, buffer: Buffer, holds: Holds) -> bool:
    side = buffer.side
    if side.size < LEAST_SEGMENT_BYTES or not _is_dense(side, holds) or not find_owner(owner, buffer):
        return False
    return owner.data <= side.address and side.address + side.size <= owner.data + owner.size


@with_gil
def _use_twin(client: Client, owner: Owner, buffer: Buffer) -> None:
    side = buffer.side
    segment = (_find_moved(owner, side) if owner.is_followed else None) or _move(client, owner, side)
    if segment:
        start, end, mask = side.address, side.address + side.size, SHARING.page_bytes - 1
        side.head_bytes = 0 if segment.is_moved[page_of(segment, start)] else -int(start) & mask
        side.tail_bytes = 0 if segment.is_moved[page_of(segment, end - 1)] else int(end) & mask
        side.home, side.address, buffer.segment = start, twin_of(segment, start), segment


@compiled
def _gains(client: Client, job: Job, owner: Owner, size: int) -> bool:
    """An all-reduce in place always does between ranks that have a core each, as one core at a time has each line."""
    kind, in_place = job.traits.kind, job.task.call.in_place
    if size >= client.sure_sharing_bytes or (kind == Collective.ALL_REDUCE and in_place and client.state.waiting.spins):
        return True
    key = mix(mix(mix(client.state.size, in_place), int(address_of(job.traits))), owner.size) | 1
    return should_share(SHARING.trials[key >> 1 & (TRIALS - 1)], key, size, now_ns())


@with_gil
def _share_buffers(client: Client, job: Job) -> None:
    """Peers read an input, and of the outputs only an all-reduce's."""
    traits, source, target, is_root = job.traits, job.source, job.target, client.state.rank == job.task.root
    if (traits.output_at_root and is_root) or (traits.has_one_buffer and not is_root):
        return
    in_place, owner = job.task.call.in_place, on_stack(Owner)
    is_input = not in_place or (
        traits.input == Holds.ALL_BLOCKS if traits.input != traits.output else bool(source.name)
    )
    lent, other = (source, target) if is_input else (target, source)
    if not _can_share(owner, lent, traits.input if is_input else traits.output):
        return
    if not _gains(client, job, owner, lent.side.size):
        return
    _use_twin(client, owner, lent)
    if in_place:
        other.side.address = lent.side.address
    elif traits.reduces and traits.output == Holds.WHOLE and _can_share(owner, target, traits.output):
        _use_twin(client, owner, target)


@inlined
@with_gil
def share_buffers(client: Client, job: Job) -> None:
    """For a job that has its plan, and is about to be posted."""
    call_ = job.task.call
    is_large = max(call_.input.size, call_.size) >= call_.plan.lending_bytes
    if is_large and client.sure_sharing_bytes and SHARING.is_on:
        _share_buffers(client, job)


@compiled
def spoil(buffer: Buffer) -> None:
    """After a failed call, a peer that was held up might yet write to the twin. So the array leaves it."""
    segment, side = buffer.segment, buffer.side
    if segment:
        first, end = _whole_pages(segment, side.home, side.size)
        lock(SHARING.lock)
        segment.is_spoilt = True
        move_out(segment, first, end)
        unlock(SHARING.lock)
