"""Copies to and from one peer's block of a call's input or output, whatever its layout."""

from typing import Any

from ringcoll.kernels.codegen.machine import compiled, memcpy, words
from ringcoll.kernels.executor.copies import copy_bytes
from ringcoll.kernels.executor.outflow import fill_slot
from ringcoll.kernels.executor.pulls import pull
from ringcoll.kernels.executor.strided import copy_strided
from ringcoll.kernels.layouts.state import BOUNCE_BYTES


@compiled
def _strides_of(side: Any, peer: int) -> int:
    return words(side.peer_strides)[peer] if side.peer_strides else side.strides


@compiled
def flat_address(side: Any, peer: int) -> int:
    """Where a block starts, or zero if it has gaps."""
    return 0 if _strides_of(side, peer) else side.address + words(side.starts)[peer]


@compiled
def _copy_with_gaps(side: Any, peer: int, offset: int, flat: int, size: int, to_flat: bool) -> None:
    start = words(side.starts)[peer]
    base, offset = (side.address + start, offset) if side.peer_strides else (side.address, start + offset)
    copy_strided(_strides_of(side, peer), base, offset, flat, size, to_flat)


@compiled
def copy_block(state: Any, side: Any, peer: int, offset: int, flat: int, size: int, to_flat: bool) -> None:
    """Copy part of a block to or from `flat`."""
    if size and _strides_of(side, peer):
        _copy_with_gaps(side, peer, offset, flat, size, to_flat)
    elif size:
        address = side.address + words(side.starts)[peer] + offset
        copy_bytes(state, flat if to_flat else address, address if to_flat else flat, size, not to_flat)


@compiled
def stage_block(state: Any, plan: Any, side: Any, peer: int, offset: int, slot: int, size: int) -> None:
    """Copy part of a block for another rank of this host to read."""
    if flat_address(side, peer):
        fill_slot(state, plan, slot, flat_address(side, peer) + offset, size)
    else:
        _copy_with_gaps(side, peer, offset, slot, size, True)


@compiled
def pull_block(state: Any, side: Any, peer: int, source: int, size: int) -> None:
    """Fill a whole block from this address in the peer's process."""
    if flat_address(side, peer):
        pull(state, peer, flat_address(side, peer), source, size)
    else:
        for start in range(0, size, BOUNCE_BYTES):
            pull(state, peer, state.bounce, source + start, min(BOUNCE_BYTES, size - start))
            copy_block(state, side, peer, start, state.bounce, min(BOUNCE_BYTES, size - start), False)


@compiled
def copy_own_block(state: Any, source: Any, target: Any, peer: int, offset: int, size: int) -> None:
    """Copy part of a block from one side to the other."""
    if flat_address(source, peer):
        copy_block(state, target, peer, offset, flat_address(source, peer) + offset, size, False)
    elif flat_address(target, peer):
        copy_block(state, source, peer, offset, flat_address(target, peer) + offset, size, True)
    else:
        for start in range(offset, offset + size, BOUNCE_BYTES):
            part = min(BOUNCE_BYTES, offset + size - start)
            copy_block(state, source, peer, start, state.bounce, part, True)
            copy_block(state, target, peer, start, state.bounce, part, False)


@compiled
def pack_block(side: Any, peer: int, flat: int) -> None:
    """Copy a whole block to `flat`, outside any call."""
    size = words(side.counts)[peer]
    if _strides_of(side, peer):
        _copy_with_gaps(side, peer, 0, flat, size, True)
    else:
        memcpy(flat, flat_address(side, peer), size)
