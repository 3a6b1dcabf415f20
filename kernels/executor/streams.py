"""Runs a schedule whose blocks go straight from input to output, where no rank knows all their lengths.

Each block has a parcel at a fixed place, which gives its length. A short block lies in the parcel. The sender
fits the longer ones into its own part of the frame, and a block that is too long for that passes through a ring
there. So a block costs what its bytes do, and only its two ranks wait for it. The whole call counts as one slice.

A rank writes nothing to its output until it has all its parcels and has compared them with its own counts.
Between hosts a block is a series of MPI messages, of which the first starts with the parcel.
"""

import ctypes
from typing import Any

from ringcoll.kernels.codegen.machine import (
    compiled,
    load_acquire,
    mix,
    prefetch_to_write,
    quotient,
    remainder,
    round_up,
    store_release,
    words,
)
from ringcoll.kernels.executor.blocks import copy_block, copy_own_block, flat_address, pull_block, stage_block
from ringcoll.kernels.executor.desks import all_finished, finish_slice
from ringcoll.kernels.executor.messages import is_complete, post, sender
from ringcoll.kernels.executor.records import (
    call_at,
    courier_at,
    frame_of,
    in_heap,
    parcel_at,
    ring_at,
    stamp_of,
    stream_at,
)
from ringcoll.kernels.layouts.shared import (
    CACHE_LINE_BYTES,
    CONSTRAINED,
    LENT,
    OPEN,
    PARCEL_BYTES,
    PULLED,
    SHORT_BLOCK_BYTES,
    Ring,
)

# A rank that takes any counts stops at HEARD, for its caller to make room for them.
ANNOUNCING, HEARING, HEARD, MOVING = range(4)
_WAITING, _ARRIVED, _DONE = range(3)  # a courier's stages
_WRITTEN = PARCEL_BYTES + Ring.written.offset  # type: ignore[attr-defined]
_PIECE_BYTES = 32 << 10  # the reader starts on one while the sender copies the next
assert PARCEL_BYTES + ctypes.sizeof(Ring) <= CACHE_LINE_BYTES


@compiled
def _parcel_of(state: Any, plan: Any, courier: Any) -> int:
    return courier.parcel if courier.remote else frame_of(plan.small, state.finished) + courier.parcel


@compiled
def _is_lent(state: Any, call: Any, plan: Any, courier: Any) -> bool:
    address = flat_address(call.input, courier.peer)
    if in_heap(state, address):
        return courier.size >= plan.lending_bytes
    return courier.size >= plan.pulling_bytes and address != 0 and plan.outflow.pulls != 0


@compiled
def _room_needed(state: Any, call: Any, plan: Any, courier: Any) -> int:
    if courier.remote or courier.size <= SHORT_BLOCK_BYTES or _is_lent(state, call, plan, courier):
        return 0
    return min(round_up(courier.size, CACHE_LINE_BYTES), plan.most_slice_bytes)


@compiled
def _fair_share(state: Any, call: Any, plan: Any, stream: Any) -> int:
    """The most room that a block gets: what the shorter ones leave is divided among the others."""
    even, left, longer = quotient(stream.large_bytes, stream.send_count), stream.large_bytes, 0
    for index in range(stream.send_count):
        need = _room_needed(state, call, plan, courier_at(stream.sends, index))
        left, longer = (left - need, longer) if need <= even else (left, longer + 1)
    return quotient(left, max(longer, 1)) & -CACHE_LINE_BYTES if longer else even


@compiled
def _checksum(state: Any, call: Any) -> int:
    total = 0
    for peer in range(state.size):
        total ^= mix(mix(state.rank + 1, peer << 32), words(call.input.counts)[peer])
        total ^= mix(mix(peer + 1, state.rank << 32), words(call.output.counts)[peer])
    return total


@compiled
def _push_remote(state: Any, call: Any, plan: Any, stream: Any, courier: Any) -> bool:
    if not is_complete(state, courier.request):
        return False
    if courier.stage == _ARRIVED and courier.moved == courier.size:
        courier.stage = _DONE
        return True
    size = min(courier.size - courier.moved, stream.message_bytes)
    copy_block(state, call.input, courier.peer, courier.moved, courier.parcel + PARCEL_BYTES, size, True)
    courier.moved, courier.stage = courier.moved + size, _ARRIVED
    function = sender(state, plan, state.finished)
    post(state, function, courier.parcel, PARCEL_BYTES + size, courier.peer, 0, courier.request)
    return True


@compiled
def _push(state: Any, call: Any, plan: Any, courier: Any, parcel: int) -> bool:
    """Copy the next piece of a block into its ring, if there is room. Returns whether anything happened."""
    ring, taken = ring_at(parcel + PARCEL_BYTES, 0), courier.moved
    if ring.room < courier.size:
        for reader in range(courier.readers):
            taken = min(taken, load_acquire(parcel + CACHE_LINE_BYTES + 8 * reader))
    if ring.room in (LENT, PULLED):
        courier.stage = _DONE if taken == courier.size else _WAITING
        return taken == courier.size
    place = remainder(courier.moved, ring.room) if courier.moved else 0
    size = min(_PIECE_BYTES, courier.size - courier.moved, ring.room - place, ring.room - courier.moved + taken)
    if size:
        stage_block(state, plan, call.input, courier.peer, courier.moved, state.memory + ring.start + place, size)
        courier.moved += size
        store_release(parcel + _WRITTEN, courier.moved)
        courier.stage = _DONE if courier.moved == courier.size else _WAITING
    return size > 0


@compiled
def _start_ring(state: Any, call: Any, plan: Any, courier: Any, parcel: int, start: int, room: int) -> None:
    ring = ring_at(parcel + PARCEL_BYTES, 0)
    if room < courier.size:
        for reader in range(courier.readers):
            words(parcel + CACHE_LINE_BYTES)[reader] = 0
    if room:
        ring.start, ring.room = start - state.memory, room
        _push(state, call, plan, courier, parcel)
    else:
        address = flat_address(call.input, courier.peer)
        ring.start, ring.room = (address - state.heap, LENT) if in_heap(state, address) else (address, PULLED)
        ring.written = courier.moved = courier.size


@compiled
def _announce(state: Any, call: Any, plan: Any, stream: Any) -> bool:
    """Send every parcel, once the frames are free."""
    number, need = state.finished, 0
    for index in range(stream.send_count):
        courier = courier_at(stream.sends, index)
        courier.size, courier.moved, courier.stage = words(call.input.counts)[courier.peer], 0, _WAITING
        need += _room_needed(state, call, plan, courier)
    pool, start = (plan.small, stream.small_start) if need <= stream.small_bytes else (plan.large, stream.large_start)
    if stream.send_count and not all_finished(state, number - pool.frame_mask):
        return False
    start += frame_of(pool, number)
    most = _fair_share(state, call, plan, stream) if need > stream.large_bytes else need
    call.checksum = _checksum(state, call) if stream.mutual else 0
    for index in range(stream.receive_count):
        courier = courier_at(stream.receives, index)
        courier.moved, courier.stage = 0, _WAITING
        if courier.remote:
            _expect_remote(state, stream, courier)
    for index in range(stream.send_count):
        courier = courier_at(stream.sends, index)
        address = _parcel_of(state, plan, courier)
        if courier.remote:
            pass
        elif courier.size <= SHORT_BLOCK_BYTES:
            copy_block(state, call.input, courier.peer, 0, address + PARCEL_BYTES, courier.size, True)
            courier.stage = _DONE
        else:
            room = min(_room_needed(state, call, plan, courier), most)
            _start_ring(state, call, plan, courier, address, start, room)
            start += room
        parcel = parcel_at(address, 0)
        parcel.size, parcel.checksum, parcel.claims = courier.size, call.checksum, call.claims
        store_release(address, stamp_of(state, number))
        prefetch_to_write(frame_of(plan.small, number + 1) + courier.parcel)
    for peer in range(state.size):
        words(state.bytes_to)[peer] += words(call.input.counts)[peer] if peer != state.rank else 0
    state.started, state.stage = number + 1, HEARING
    return True


@compiled
def _expect_remote(state: Any, stream: Any, courier: Any) -> None:
    post(state, state.mpi.irecv, courier.parcel, PARCEL_BYTES + stream.message_bytes, courier.peer, 0, courier.request)


@compiled
def _compare(call: Any, peer: int, size: int) -> None:
    if call.claims & OPEN:
        words(call.output.counts)[peer] = size
    elif words(call.output.counts)[peer] != size and not call.misfit:
        call.misfit, call.misfit_bytes = peer + 1, size


@compiled
def _hear(state: Any, call: Any, plan: Any, stream: Any) -> bool:
    """Returns whether all parcels are here."""
    for index in range(stream.receive_count):
        courier = courier_at(stream.receives, index)
        if courier.stage == _WAITING:
            if courier.remote and not is_complete(state, courier.request):
                return False
            if load_acquire(_parcel_of(state, plan, courier)) != stamp_of(state, state.finished):
                return False
            courier.stage = _ARRIVED
    checksum, claims = call.checksum, call.claims
    _compare(call, state.rank, words(call.input.counts)[state.rank])
    for index in range(stream.receive_count):
        courier = courier_at(stream.receives, index)
        parcel = parcel_at(_parcel_of(state, plan, courier), 0)
        courier.size, checksum, claims = parcel.size, checksum ^ parcel.checksum, claims | parcel.claims
        _compare(call, courier.peer, parcel.size)
    if stream.mutual:
        call.is_suspect = claims & CONSTRAINED if claims & OPEN else checksum
        call.misfit = call.misfit or (call.is_suspect != 0 and not claims & OPEN)
    state.stage = HEARD if call.claims & OPEN else MOVING
    return True


@compiled
def _take(state: Any, call: Any, plan: Any, stream: Any, courier: Any) -> bool:
    """Take what has come of a block. After a misfit the bytes are dropped, so that their sender can finish."""
    parcel = _parcel_of(state, plan, courier)
    source, size = parcel + PARCEL_BYTES, courier.size - courier.moved
    is_ring = not courier.remote and courier.size > SHORT_BLOCK_BYTES
    ring = ring_at(source, 0)
    if courier.remote:
        if not is_complete(state, courier.request):
            return False
        size = min(size, stream.message_bytes)
    elif is_ring and ring.room == LENT:
        source, state.borrowed = state.heap + ring.start, 1
    elif is_ring and ring.room != PULLED:
        place = remainder(courier.moved, ring.room) if courier.moved else 0
        source = state.memory + ring.start + place
        size = min(load_acquire(parcel + _WRITTEN) - courier.moved, ring.room - place)
        if not size:
            return False
    if call.misfit:
        pass
    elif is_ring and ring.room == PULLED:
        pull_block(state, call.output, courier.peer, ring.start, size)
    else:
        copy_block(state, call.output, courier.peer, courier.moved, source, size, False)
    courier.moved += size
    if is_ring and ring.room < courier.size:
        store_release(parcel + CACHE_LINE_BYTES + 8 * courier.readers, courier.moved)
    if courier.moved == courier.size:
        courier.stage = _DONE
    elif courier.remote:
        _expect_remote(state, stream, courier)
    return True


@compiled
def stream_sweep(state: Any, plan: Any) -> bool:
    """Do some work for each block. The rank's own comes last, as no other rank waits for that."""
    call, stream = call_at(state.call, 0), stream_at(plan.stream, 0)
    moved, is_over = False, True
    if state.stage == ANNOUNCING:
        if not _announce(state, call, plan, stream):
            return False
        moved = True
    for index in range(stream.send_count):
        courier = courier_at(stream.sends, index)
        if courier.stage != _DONE:
            if courier.remote:
                moved |= _push_remote(state, call, plan, stream, courier)
            else:
                moved |= _push(state, call, plan, courier, _parcel_of(state, plan, courier))
            is_over &= courier.stage == _DONE
    if state.stage == HEARING:
        moved |= _hear(state, call, plan, stream)
    if state.stage != MOVING:
        return moved
    for index in range(stream.receive_count):
        courier = courier_at(stream.receives, index)
        if courier.stage != _DONE:
            moved |= _take(state, call, plan, stream, courier)
            is_over &= courier.stage == _DONE
    left = 0 if call.in_place or call.misfit else words(call.input.counts)[state.rank] - call.kept_bytes
    if left and (is_over or not moved):
        size = left if is_over else min(left, _PIECE_BYTES)
        copy_own_block(state, call.input, call.output, state.rank, call.kept_bytes, size)
        call.kept_bytes += size
        moved = True
    if is_over:
        finish_slice(state)
    return moved or is_over
