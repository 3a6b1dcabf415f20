"""Finds out whether this process may have the kernel copy from another's memory. Containers and Yama may deny it."""

import ctypes
import os
from typing import NamedTuple

_libc = ctypes.CDLL(None)


def random_word() -> int:
    return int.from_bytes(os.urandom(8)) >> 1


_mark = ctypes.c_int64(random_word())


class Mark(NamedTuple):
    """A random word, and where a process keeps it. It tells that process from a stranger with the same number."""

    address: int
    value: int


def own_mark() -> Mark:
    return Mark(ctypes.addressof(_mark), _mark.value)


def can_pull(pid: int, mark: Mark) -> bool:
    word, span = ctypes.c_int64(), ctypes.c_size_t * 2
    here, there, one = span(ctypes.addressof(word), 8), span(mark.address, 8), ctypes.c_ulong(1)
    return _libc.process_vm_readv(pid, here, one, there, one, ctypes.c_ulong(0)) == 8 and word.value == mark.value
