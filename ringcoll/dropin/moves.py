"""The collectives that only move data. Ranks may describe it with different datatypes, so all move bytes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ringcoll.dropin.forms import even, in_place, uneven

if TYPE_CHECKING:
    from ringcoll.communicator import Communicator


def broadcast(ring: Communicator, buf: Any, root: int) -> None:
    if ring.rank == root:
        ring.broadcast(even(buf).load(), root)
    else:
        received = even(buf, writable=True)
        received.store(ring.broadcast(received.space(), root))


def all_gather(ring: Communicator, sendbuf: Any, recvbuf: Any) -> None:
    received = even(recvbuf, ring.size, writable=True)
    if in_place(sendbuf):
        out = received.load()
        x = out.reshape(ring.size, len(out) // ring.size)[ring.rank]
    else:
        x, out = even(sendbuf).load(), received.space()
    received.store(ring.all_gather(x, out=out))


def uneven_all_gather(ring: Communicator, sendbuf: Any, recvbuf: Any) -> None:
    received = uneven(recvbuf, ring.size, writable=True)
    counts = received.block_bytes
    if in_place(sendbuf):
        out = received.load()
        x = out[sum(counts[: ring.rank]) :][: counts[ring.rank]]
    else:
        x, out = even(sendbuf).load(), received.space()
    received.store(ring.all_gather(x, out=out, counts=counts))


def all_to_all(ring: Communicator, sendbuf: Any, recvbuf: Any) -> None:
    received = even(recvbuf, ring.size, writable=True)
    sent = received if in_place(sendbuf) else even(sendbuf, ring.size)
    received.store(ring.all_to_all(sent.load(), out=received.space()))


def uneven_all_to_all(ring: Communicator, sendbuf: Any, recvbuf: Any) -> None:
    received = uneven(recvbuf, ring.size, writable=True)
    sent = received if in_place(sendbuf) else uneven(sendbuf, ring.size)
    x = sent.load().copy() if sent is received else sent.load()
    out = received.space()
    received.store(ring.all_to_all(x, out=out, send_counts=sent.block_bytes, recv_counts=received.block_bytes))
