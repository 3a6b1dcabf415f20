"""A process's arena, from which its communicators get their shared memory.

The arena is a few sparse files, each twice the size of the one before, and only pages in use take memory. The
first rank of a host cuts a piece for a communicator from its own arena. The others map each such file once, so a
communicator costs them no descriptor and no mapping. A piece is used again when all its ranks have marked it closed.
"""

import mmap
import os
import threading
import weakref
from collections import defaultdict
from contextlib import suppress
from functools import partial

from ringcoll.runtime.memory.mappings import anonymous_file, attach, map_shared
from ringcoll.runtime.signals import when_freed
from ringcoll.runtime.team.members import Team

_FIRST_PIECES = 8  # in a process's first file
_MOST_FILE_BYTES = 1 << 36

_Identity = tuple[int, int]
_mapped: "weakref.WeakValueDictionary[_Identity, mmap.mmap]" = weakref.WeakValueDictionary()  # pieces keep these
_own: "weakref.WeakKeyDictionary[mmap.mmap, _Ledger]" = weakref.WeakKeyDictionary()
_lock = threading.Lock()


class _Ledger:
    """Which parts of one of this process's own files are free."""

    def __init__(self, path: str, identity: _Identity) -> None:
        self.path, self.identity, self.used = path, identity, 0
        self.free: dict[int, list[int]] = defaultdict(list)  # starts, by size
        self.lent: dict[int, tuple[int, list[int]]] = {}  # by start: the size, and each rank's mark
        self.closing: list[int] = []  # the starts of those that this rank has closed

    def reclaim(self, mapping: mmap.mmap) -> None:
        for start in [start for start in self.closing if all(mapping[start + at] for at in self.lent[start][1])]:
            self.closing.remove(start)
            size, _ = self.lent.pop(start)
            with suppress(OSError):
                mapping.madvise(mmap.MADV_REMOVE, start, size)  # which leaves zeros
                self.free[size].append(start)

    def take(self, mapping: mmap.mmap, size: int, marks: list[int]) -> int | None:
        self.reclaim(mapping)
        if self.free[size]:
            start = self.free[size].pop()
        elif self.used + size <= len(mapping):
            start, self.used = self.used, self.used + size
        else:
            return None
        self.lent[start] = size, marks
        return start


def _grow(size: int) -> mmap.mmap:
    offer = anonymous_file(length := max(size, min(size * _FIRST_PIECES << len(_own), _MOST_FILE_BYTES)))
    try:
        mapping, status = mmap.mmap(offer.descriptor, length), os.fstat(offer.descriptor)
    except OSError:
        os.close(offer.descriptor)
        raise
    when_freed(mapping, partial(os.close, offer.descriptor))
    _own[mapping], _mapped[status.st_dev, status.st_ino] = _Ledger(offer.path, (status.st_dev, status.st_ino)), mapping
    return mapping


def _cut(size: int, marks: list[int]) -> tuple[mmap.mmap, int]:
    with _lock:
        for mapping, ledger in list(_own.items()):
            if (start := ledger.take(mapping, size, marks)) is not None:
                return mapping, start
        mapping = _grow(size)
        return mapping, _own[mapping].take(mapping, size, marks) or 0


def _join(path: str, identity: _Identity, length: int) -> mmap.mmap | None:
    with _lock:
        mapping = _mapped.get(identity) or attach(path, identity, length)
        if mapping is not None:
            _mapped[identity] = mapping
        return mapping


class Piece:
    """`view` is the memory. A rank sets the byte at its own mark when it has left for good."""

    def __init__(self, mapping: mmap.mmap, start: int, size: int, mark: int) -> None:
        self.view = memoryview(mapping)[start : start + size]
        self._start, self._mark = start, mark

    def close(self) -> None:
        mapping = self.view.obj
        assert isinstance(mapping, mmap.mmap)
        self.view[self._mark] = 1
        self.view.release()
        with _lock:
            if ledger := _own.get(mapping):
                ledger.closing.append(self._start)
                ledger.reclaim(mapping)


def take_piece(team: Team, group: list[int], size: int, marks: list[int]) -> Piece | None:
    """Collective. Zeroed memory for the ranks of `group`, each with its mark. None on the whole team if any cannot.

    Where ranks cannot open each other's descriptors, the piece is a file of its own.
    """
    size, invitation, mark = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE, None, marks[group.index(team.rank)]
    if team.rank == group[0]:
        with suppress(OSError):
            own, start = _cut(size, marks)
            invitation = _own[own].path, _own[own].identity, len(own), start
    invitation = team.share(invitation)[group[0]]
    mapping = _join(*invitation[:3]) if invitation else None
    if all(team.share(mapping is not None)) and mapping is not None and invitation:
        return Piece(mapping, invitation[3], size, mark)
    mapping = map_shared(team, group, size)
    return None if mapping is None else Piece(mapping, 0, size, mark)
