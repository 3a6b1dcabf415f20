"""Memory for a datatype's layout. MPI's handle owns it, and so does each call that uses it."""

from ringcoll.kernels.dialect.builtins import address_of, rows, view
from ringcoll.kernels.dialect.functions import compiled, with_gil
from ringcoll.kernels.dialect.libc import allocate, deallocate
from ringcoll.kernels.dialect.machine import atomic_add, round_up
from ringcoll.kernels.dialect.records import size_of
from ringcoll.kernels.dialect.types import Address
from ringcoll.kernels.layouts.python import Arena

_ARENA_BYTES, _CHUNK_BYTES = size_of(Arena), 480  # enough for a subarray of several axes


@with_gil
def allocate_or_raise(size: int, zeroed: bool) -> Address:
    memory = allocate(size, zeroed)
    if not memory:
        raise MemoryError(f"cannot allocate {size:,} bytes")
    return memory


@with_gil
def new_arena() -> Arena:
    """Its caller is its first owner."""
    arena = view(Arena, allocate_or_raise(_ARENA_BYTES + _CHUNK_BYTES, zeroed=False))
    arena.owners.value, arena.last_chunk = 1, Address(0)
    arena.free, arena.free_bytes = address_of(arena) + _ARENA_BYTES, _CHUNK_BYTES
    return arena


@with_gil
def take_from(arena: Arena, size: int) -> Address:
    """Memory that holds anything, and lasts as long as the arena."""
    size = round_up(size, 8)
    if size > arena.free_bytes:
        room = max(size, _CHUNK_BYTES)
        chunk = allocate_or_raise(8 + room, zeroed=False)
        rows(Address, chunk, 1)[0] = arena.last_chunk
        arena.last_chunk, arena.free, arena.free_bytes = chunk, chunk + 8, room
    arena.free, arena.free_bytes = arena.free + size, arena.free_bytes - size
    return arena.free - size


@compiled
def disown(arena: Arena) -> None:
    """Any thread may call this."""
    if atomic_add(arena.owners, -1) == 0:
        while arena.last_chunk:
            chunk = arena.last_chunk
            arena.last_chunk = rows(Address, chunk, 1)[0]
            deallocate(chunk)
        deallocate(address_of(arena))
