"""Files that the ranks of a host map together."""

import ctypes
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ringcoll.runtime.memory.memfd import create_memfd
from ringcoll.runtime.team.members import Team


class Offer(NamedTuple):
    """An open file for a host's other ranks to map, and what to remove once they have."""

    descriptor: int
    path: str
    temporary: bool = False


def anonymous_file(size: int) -> Offer:
    """It needs no room in /dev/shm, and leaves nothing behind even after SIGKILL."""
    descriptor = create_memfd()
    os.ftruncate(descriptor, size)
    return Offer(descriptor, f"/proc/{os.getpid()}/fd/{descriptor}")


def named_file(size: int) -> Offer:
    """Its pages are reserved now, as running out later would be a SIGBUS."""
    import tempfile

    descriptor, path = tempfile.mkstemp(prefix="ringcoll-", dir="/dev/shm")
    try:
        os.posix_fallocate(descriptor, 0, size)
    except OSError:
        os.close(descriptor)
        os.unlink(path)
        raise
    return Offer(descriptor, path, temporary=True)


def attach(path: str, identity: tuple[int, int], size: int) -> mmap.mmap | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if (status.st_dev, status.st_ino) == identity:  # in another PID namespace the path is a stranger's
            with open(path, "r+b") as file:
                return mmap.mmap(file.fileno(), size)
    return None


def map_shared(team: Team, group: list[int], size: int) -> mmap.mmap | None:
    """Collective. Map one file on all ranks of `group`. Gives None on the whole team if any rank cannot."""
    return _try_mapping(team, group, size, anonymous_file) or _try_mapping(team, group, size, named_file)


def _try_mapping(team: Team, group: list[int], size: int, make: Callable[[int], Offer]) -> mmap.mmap | None:
    offer = invitation = None
    if team.rank == group[0]:
        with suppress(OSError):
            offer = make(size)
            status = os.fstat(offer.descriptor)
            invitation = offer.path, (status.st_dev, status.st_ino)
    try:
        invitation = team.share(invitation)[group[0]]
        mapping = attach(invitation[0], invitation[1], size) if invitation else None
        return mapping if all(team.share(mapping is not None)) else None
    finally:
        if offer:
            os.close(offer.descriptor)
            if offer.temporary:
                os.unlink(offer.path)


def address_of_mapping(mapping: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(mapping))
