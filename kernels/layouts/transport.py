"""The functions that carry messages between hosts. They have the signatures of MPI's."""

from collections.abc import Callable
from enum import IntEnum

from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.dialect.types import NULL, Address, Atomic, CInt

# One of MPI's handles: a C int in MPICH's ABI, and a pointer in Open MPI's. Both are passed in one 64-bit register.
MpiHandle = int


class Request(Record):
    """A message that is under way. The carrier writes its handle."""

    handle: Atomic = 0
    is_pending: bool = False
    carrier: Address = NULL  # for libfabric: its endpoint


class Carriage(IntEnum):
    """What a request's handle says, where libfabric or Gloo carries the messages."""

    UNDER_WAY, CARRIED, LOST = range(3)


class Flag(Record):
    """An `int` that a C function writes."""

    value: CInt


Post = Callable[[Address, CInt, MpiHandle, CInt, CInt, MpiHandle, Request], CInt]


class TransportTable(Record):
    """A transport's functions, and the threads that may call them."""

    is_remote: bool  # some peer is reached through it. Otherwise it is only probed, which lets MPI progress
    isend: Post
    issend: Post
    irecv: Post
    test: Callable[[Request, Flag, Address], CInt]
    iprobe: Callable[[CInt, CInt, MpiHandle, Flag, Address], CInt]
    cancel: Callable[[Request], CInt] | None = None  # without it, the carrier is never given a user's array
    comm: MpiHandle = 0
    byte_type: MpiHandle = 0
    probe_source: CInt = 0
    probe_tag: CInt = 0
    is_concurrent: bool = False  # ringcoll's own thread may call it, beside the program's
    only_thread: int = 0  # the one thread that may call it, or zero for any that is in a collective
    error: CInt = 0  # the first
