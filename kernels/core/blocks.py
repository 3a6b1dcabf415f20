"""Copies to and from one peer's block of a call's input or output, whatever its layout."""

from ringcoll.kernels.dialect.functions import compiled
from ringcoll.kernels.dialect.types import Address
from ringcoll.kernels.layouts.memory import BOUNCE_BYTES, Side
from ringcoll.kernels.layouts.state import State
from ringcoll.kernels.memory import copy, fill_slot, flat_address, pack, pull, unpack


@compiled
def block_address(side: Side, peer: int) -> Address:
    """Where a block starts, or null if it has gaps."""
    return flat_address(side, side.starts[peer], side.counts[peer])


@compiled
def read_block(state: State, side: Side, peer: int, offset: int, target: Address, size: int) -> None:
    assert offset + size <= side.counts[peer]
    start = block_address(side, peer)
    if start and size:
        copy(state.copier, target, start + offset, size, is_result=False)
    elif size:
        pack(side, side.starts[peer] + offset, target, size)


@compiled
def write_block(state: State, side: Side, peer: int, offset: int, source: Address, size: int) -> None:
    assert offset + size <= side.counts[peer]
    start = block_address(side, peer)
    if start and size:
        copy(state.copier, start + offset, source, size, is_result=True)
    elif size:
        unpack(side, side.starts[peer] + offset, source, size)


@compiled
def stage_block(state: State, side: Side, peer: int, offset: int, slot: Address, size: int) -> None:
    """Copy part of a block for another rank of this host to read."""
    start = block_address(side, peer)
    if start:
        fill_slot(state.copier, state.plan.stores, slot, start + offset, size)
    else:
        pack(side, side.starts[peer] + offset, slot, size)


@compiled
def pull_block(state: State, side: Side, peer: int, source: Address, size: int) -> None:
    """Fill a whole block from this address in the peer's process."""
    start, bounce = block_address(side, peer), state.copier.bounce
    if start:
        pull(state.copier, peer, start, source, size)
    else:
        for offset in range(0, size, BOUNCE_BYTES):
            part = min(BOUNCE_BYTES, size - offset)
            pull(state.copier, peer, bounce, source + offset, part)
            write_block(state, side, peer, offset, bounce, part)


@compiled
def copy_own_block(state: State, source: Side, target: Side, offset: int, size: int) -> None:
    """Copy part of this rank's block from one side to the other."""
    rank, bounce = state.rank, state.copier.bounce
    source_start, target_start = block_address(source, rank), block_address(target, rank)
    if source_start:
        write_block(state, target, rank, offset, source_start + offset, size)
    elif target_start:
        read_block(state, source, rank, offset, target_start + offset, size)
    else:
        for start in range(offset, offset + size, BOUNCE_BYTES):
            part = min(BOUNCE_BYTES, offset + size - start)
            read_block(state, source, rank, start, bounce, part)
            write_block(state, target, rank, start, bounce, part)
