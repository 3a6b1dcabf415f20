"""The boundary between the core and whatever carries messages between hosts: `send`, `receive`, `test` and `probe`.

No other compiled code calls a carrier. It sees a user's array only if it can also `cancel` a receive.
"""

from ringcoll.kernels.dialect.builtins import on_stack, rows_on_stack
from ringcoll.kernels.dialect.functions import compiled, entry
from ringcoll.kernels.dialect.libc import now_ns
from ringcoll.kernels.dialect.types import Address, CInt
from ringcoll.kernels.layouts.transport import Carriage, Flag, MpiHandle, Post, Request, TransportTable

_STATUS_WORDS = 8  # more than any MPI_Status


@compiled
def _post(table: TransportTable, post: Post, data: Address, size: int, peer: int, tag: int, request: Request) -> None:
    assert not request.is_pending and 0 <= size < 1 << 31
    error = post(data, size, table.byte_type, peer, tag, table.comm, request)
    request.is_pending, table.error = True, table.error or error


@compiled
def send(table: TransportTable, data: Address, size: int, peer: int, tag: int, request: Request, waits: bool) -> None:
    """With `waits`, the request ends only when the peer has begun to receive."""
    _post(table, table.issend if waits else table.isend, data, size, peer, tag, request)


@compiled
def receive(table: TransportTable, room: Address, size: int, peer: int, tag: int, request: Request) -> None:
    _post(table, table.irecv, room, size, peer, tag, request)


@compiled
def test(table: TransportTable, request: Request) -> bool:
    """Whether a request has ended. After an error none does."""
    if request.is_pending and not table.error:
        flag = on_stack(Flag)
        table.error = table.test(request, flag, rows_on_stack(int, _STATUS_WORDS).address)
        request.is_pending = not flag.value or table.error != 0
    return not request.is_pending


@compiled
def cancel(table: TransportTable, request: Request, deadline_ns: int) -> None:
    """Withdraw a receive. One that has begun must end instead, which is awaited until the deadline."""
    withdraw, flag = table.cancel, on_stack(Flag)
    if withdraw and request.is_pending and withdraw(request) == 0:
        while table.test(request, flag, rows_on_stack(int, _STATUS_WORDS).address) == 0 and not flag.value:
            if now_ns() > deadline_ns:
                return
        request.is_pending = False


@compiled
def probe(table: TransportTable) -> bool:
    """Whether a notice waits. Asking also lets MPI progress, the program's own messages included."""
    flag, status = on_stack(Flag), rows_on_stack(int, _STATUS_WORDS)
    return table.iprobe(table.probe_source, table.probe_tag, table.comm, flag, status.address) != 0 or flag.value != 0


@entry
@compiled
def poll_request(request: Request, flag: Flag, status: Address) -> CInt:
    """Stands in for `MPI_Test` where Python threads carry the messages. They write the outcome in the handle."""
    carriage = Carriage(request.handle)
    flag.value = carriage == Carriage.CARRIED
    return carriage == Carriage.LOST


@entry
@compiled
def probe_nothing(source: CInt, tag: CInt, comm: MpiHandle, flag: Flag, status: Address) -> CInt:
    """And this for `MPI_Iprobe`. Their notices are looked for only when a call stalls."""
    return 0
