"""The starts of libfabric's structures, which are part of its ABI. Most of its functions are reached through these."""

from collections.abc import Callable

from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.dialect.types import Address, CInt, Embedded, Span
from ringcoll.kernels.layouts.transport import Request


class Completion(Record):
    """fi_cq_err_entry. That of a message which has ended well is only the first field."""

    request: Request | None
    flags: int
    size: int
    buffer: Address
    data: int
    tag: int
    overflow: int
    error: CInt
    provider_error: CInt
    error_data: Address
    error_data_size: int
    source: int


class Piece(Record):
    """iovec."""

    data: Address
    size: int


class TaggedMessage(Record):
    """fi_msg_tagged."""

    piece: Piece
    descriptors: Address
    pieces: int
    peer: int
    tag: int
    ignored_bits: int
    request: Request
    data: int


class Endpoint(Record):
    """One rank's end of its connections, with the functions that the core calls on it."""

    endpoint: Address
    queue: Address  # of completions
    peers: Span[int]  # libfabric's number for each rank
    receive: Callable[[Address, Address, int, Address, int, int, int, Request], int]
    send: Callable[[Address, TaggedMessage, int], int]
    cancel: Callable[[Address, Request], int]
    read: Callable[[Address, Completion, int], int]
    read_error: Callable[[Address, Completion, int], int]
    notice: Embedded[Request]  # the receive that waits for the next one
    error: int  # the first errno of a message that was lost
