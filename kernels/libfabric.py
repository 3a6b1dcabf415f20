"""Gives libfabric's tagged messages the signatures of MPI's functions. An `Endpoint` stands for the communicator."""

from ringcoll.kernels.dialect.builtins import address_of, on_stack, view
from ringcoll.kernels.dialect.functions import compiled, entry
from ringcoll.kernels.dialect.types import NULL, Address, CInt
from ringcoll.kernels.layouts.libfabric import Completion, Endpoint, Piece, TaggedMessage
from ringcoll.kernels.layouts.transport import Carriage, Flag, MpiHandle, Request

_COMPLETION, _INJECT_COMPLETE, _DELIVERY_COMPLETE = 1 << 24, 1 << 26, 1 << 28
_ERROR_AVAILABLE, _CANCELLED = -259, 125


@compiled
def _poll(endpoint: Endpoint) -> None:
    """Move messages on, and write the outcome of each that has ended in its request."""
    while True:
        completion = on_stack(Completion)
        found = endpoint.read(endpoint.queue, completion, 1)
        if found == _ERROR_AVAILABLE:
            found = endpoint.read_error(endpoint.queue, completion, 0)
        if found != 1:
            return
        request, is_lost = completion.request, completion.error not in (0, _CANCELLED)
        if request:
            request.handle = Carriage.LOST.value if is_lost else Carriage.CARRIED.value
        if is_lost:
            endpoint.error = endpoint.error or completion.error


@compiled
def _note_posting(endpoint: Endpoint, request: Request, result: int) -> None:
    """All connections are made at the start, so a send that is told to try again has lost its own."""
    if result:
        request.handle, endpoint.error = Carriage.LOST.value, endpoint.error or -result


@compiled
def _send(endpoint: Endpoint, data: Address, size: int, peer: int, tag: int, request: Request, flags: int) -> None:
    piece, message = on_stack(Piece), on_stack(TaggedMessage)
    piece.data, piece.size = data, size
    message.piece, message.pieces, message.peer, message.tag = piece, 1, endpoint.peers[peer], tag
    message.request, request.handle, request.carrier = request, Carriage.UNDER_WAY.value, address_of(endpoint)
    _note_posting(endpoint, request, endpoint.send(endpoint.endpoint, message, _COMPLETION | flags))


@entry
@compiled
def libfabric_isend(
    data: Address, size: CInt, kind: MpiHandle, peer: CInt, tag: CInt, endpoint: Endpoint, request: Request
) -> CInt:
    _send(endpoint, data, size, peer, tag, request, _INJECT_COMPLETE)
    return 0


@entry
@compiled
def libfabric_issend(
    data: Address, size: CInt, kind: MpiHandle, peer: CInt, tag: CInt, endpoint: Endpoint, request: Request
) -> CInt:
    _send(endpoint, data, size, peer, tag, request, _DELIVERY_COMPLETE)
    return 0


@entry
@compiled
def libfabric_irecv(
    room: Address, size: CInt, kind: MpiHandle, peer: CInt, tag: CInt, endpoint: Endpoint, request: Request
) -> CInt:
    """From any rank if the peer is -1."""
    source = endpoint.peers[peer] if peer >= 0 else -1
    request.handle, request.carrier = Carriage.UNDER_WAY.value, address_of(endpoint)
    _note_posting(endpoint, request, endpoint.receive(endpoint.endpoint, room, size, NULL, source, tag, 0, request))
    return 0


@entry
@compiled
def libfabric_test(request: Request, flag: Flag, status: Address) -> CInt:
    if Carriage(request.handle) == Carriage.UNDER_WAY:
        _poll(view(Endpoint, request.carrier))
    carriage = Carriage(request.handle)
    flag.value = carriage == Carriage.CARRIED
    return carriage == Carriage.LOST


@entry
@compiled
def libfabric_cancel(request: Request) -> CInt:
    endpoint = view(Endpoint, request.carrier)
    endpoint.cancel(endpoint.endpoint, request)
    return 0


@entry
@compiled
def libfabric_iprobe(source: CInt, tag: CInt, endpoint: Endpoint, flag: Flag, status: Address) -> CInt:
    _poll(endpoint)
    flag.value = Carriage(endpoint.notice.handle) == Carriage.CARRIED
    return 0
