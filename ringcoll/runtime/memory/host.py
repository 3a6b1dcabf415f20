"""The memory that a host's ranks share: an alarm, a desk for each rank, and the staging frames."""

import ctypes
import mmap
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ringcoll.errors import notice
from ringcoll.kernels.layouts.shared import DESK_BYTES, LINE_BYTES
from ringcoll.runtime.memory.memfd import create_memfd
from ringcoll.runtime.team.members import Team


class Pool(NamedTuple):
    """Frames that slices use in turn. A frame holds all of one slice's slots on one host."""

    frames: int
    bytes_per_rank: int


# Many small frames let a rank start call after call without asking whether the others have finished.
SMALL = Pool(frames=16, bytes_per_rank=32 << 10)
LARGE = Pool(frames=4, bytes_per_rank=1536 << 10)

_STAGGER_BYTES = 5 * LINE_BYTES  # keeps the frames' flags out of one cache set


def split_large(frames: int) -> Pool:
    """The large pool's memory as another number of frames. Only for calls that begin with all ranks idle."""
    return Pool(frames, LARGE.frames * LARGE.bytes_per_rank // frames - _STAGGER_BYTES)


class _Offer(NamedTuple):
    """An open file for a host's other ranks to map, and what to remove once they have."""

    descriptor: int
    path: str
    temporary: bool = False


def _anonymous_file(size: int) -> _Offer:
    """It needs no room in /dev/shm, and leaves nothing behind even after SIGKILL."""
    descriptor = create_memfd()
    os.ftruncate(descriptor, size)
    return _Offer(descriptor, f"/proc/{os.getpid()}/fd/{descriptor}")


def _named_file(size: int) -> _Offer:
    """Its pages are reserved now, as running out later would be a SIGBUS."""
    descriptor, path = tempfile.mkstemp(prefix="ringcoll-", dir="/dev/shm")
    try:
        os.posix_fallocate(descriptor, 0, size)
    except OSError:
        os.close(descriptor)
        os.unlink(path)
        raise
    return _Offer(descriptor, path, temporary=True)


def _attach(path: str, identity: tuple[int, int], size: int) -> mmap.mmap | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if (status.st_dev, status.st_ino) == identity:  # in another PID namespace the path is a stranger's
            with open(path, "r+b") as file:
                return mmap.mmap(file.fileno(), size)
    return None


def map_shared(team: Team, group: list[int], size: int) -> mmap.mmap | None:
    """Collective. Map one file on all ranks of `group`. Gives None on the whole team if any rank cannot."""
    return _try_mapping(team, group, size, _anonymous_file) or _try_mapping(team, group, size, _named_file)


def map_sparse(team: Team, group: list[int], size: int) -> mmap.mmap | None:
    """As `map_shared`, for a file that takes memory only where it is written."""
    return _try_mapping(team, group, size, _anonymous_file)


def _try_mapping(team: Team, group: list[int], size: int, make: Callable[[int], _Offer]) -> mmap.mmap | None:
    offer = invitation = None
    if team.rank == group[0]:
        with suppress(OSError):
            offer = make(size)
            status = os.fstat(offer.descriptor)
            invitation = offer.path, (status.st_dev, status.st_ino)
    try:
        invitation = team.share(invitation)[group[0]]
        mapping = _attach(invitation[0], invitation[1], size) if invitation else None
        return mapping if all(team.share(mapping is not None)) else None
    finally:
        if offer:
            os.close(offer.descriptor)
            if offer.temporary:
                os.unlink(offer.path)


def address_of_mapping(mapping: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))


class HostMemory:
    """Collective. `hosts[r]` numbers the memory of rank r, and `ranks` are those that share this one."""

    def __init__(self, team: Team, shared: bool) -> None:
        names: list[object] = [(member.host, member.machine) for member in team.members]
        mapping = None
        if shared and len(set(names)) < team.size:
            self.ranks = [rank for rank, name in enumerate(names) if name == names[team.rank]]
            mapping = map_shared(team, self.ranks, self._size())
            if mapping is None and team.rank == 0:
                notice("ranks cannot share memory here, so all data goes through MPI, which is slower")
        if mapping is None:
            names, self.ranks = list(range(team.size)), [team.rank]
            mapping = mmap.mmap(-1, self._size(), mmap.MAP_PRIVATE)
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        self.hosts = [numbers[name] for name in names]
        self.cache_bytes = team.cache_bytes()
        self.mapping = mapping
        self.address = address_of_mapping(mapping)
        self.alarm = ctypes.c_int64.from_address(self.address)

    def desk_offset(self, rank: int) -> int:
        return LINE_BYTES + self.ranks.index(rank) * DESK_BYTES

    def frame_bytes(self, pool: Pool) -> int:
        return pool.bytes_per_rank * len(self.ranks) + _STAGGER_BYTES

    def pool_address(self, pool: Pool) -> int:
        """A pool that `split_large` made lies where the large one does."""
        start = self.address + LINE_BYTES + len(self.ranks) * DESK_BYTES
        return start if pool is SMALL else start + SMALL.frames * self.frame_bytes(SMALL)

    def _size(self) -> int:
        pools = sum(pool.frames * self.frame_bytes(pool) for pool in (SMALL, LARGE))
        return LINE_BYTES + len(self.ranks) * DESK_BYTES + pools
