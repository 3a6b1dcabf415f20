"""The collectives that reduce. Each returns False, having done nothing, if the call is one for MPI."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from mpi4py.MPI import Op

from ringcoll.dropin.elements import DTYPES, OPERATIONS
from ringcoll.dropin.forms import datatype_of, even, in_place, per_rank
from ringcoll.dropin.messages import Message

if TYPE_CHECKING:
    from ringcoll.communicator import Communicator


def _translate(form: Any, op: Op) -> tuple[np.dtype, str] | None:
    if op.handle not in OPERATIONS:
        return None
    dtype = DTYPES.get(datatype_of(form).handle)
    names = OPERATIONS[op.handle]
    return (dtype, names[dtype]) if dtype is not None and dtype in names else None


def _operand(sendbuf: Any, received: Message, blocks: int = 1) -> np.ndarray:
    """This rank's elements."""
    sent = received if in_place(sendbuf) else even(sendbuf, blocks)
    dtype = DTYPES[received.datatype.handle]
    if DTYPES.get(sent.datatype.handle) is not dtype:
        raise ValueError(f"mismatch in send and receive datatypes: {sent.datatype.name} and {received.datatype.name}")
    return sent.load().view(dtype)


def all_reduce(ring: Communicator, sendbuf: Any, recvbuf: Any, op: Op) -> bool:
    if not (known := _translate(recvbuf, op)):
        return False
    dtype, name = known
    received = even(recvbuf, writable=True)
    out = received.space()
    ring.all_reduce(_operand(sendbuf, received), name, out=out.view(dtype))
    received.store(out)
    return True


def reduce(ring: Communicator, sendbuf: Any, recvbuf: Any, op: Op, root: int) -> bool:
    is_root = ring.rank == root
    if not (known := _translate(recvbuf if is_root else sendbuf, op)):
        return False
    dtype, name = known
    if is_root:
        received = even(recvbuf, writable=True)
        out = received.space()
        ring.reduce(_operand(sendbuf, received), name, root, out=out.view(dtype))
        received.store(out)
    else:
        ring.reduce(even(sendbuf).load().view(dtype), name, root)
    return True


def reduce_scatter(ring: Communicator, sendbuf: Any, recvbuf: Any, op: Op) -> bool:
    if not (known := _translate(recvbuf, op)):
        return False
    received = even(recvbuf, ring.size if in_place(sendbuf) else 1, writable=True)
    x = _operand(sendbuf, received, ring.size)
    _scatter(ring, x, known[1], received, None, in_place(sendbuf))
    return True


def uneven_reduce_scatter(ring: Communicator, sendbuf: Any, recvbuf: Any, recvcounts: Any, op: Op) -> bool:
    if not (known := _translate(recvbuf, op)):
        return False
    dtype, name = known
    received = even(recvbuf, writable=True)
    x = _operand(sendbuf, received)
    if recvcounts is None:
        if in_place(sendbuf):
            raise TypeError("Reduce_scatter needs recvcounts when it works in place")
        recvcounts = ring.all_gather(np.array(received.block_bytes) // dtype.itemsize)
    _scatter(ring, x, name, received, per_rank(recvcounts, ring.size), in_place(sendbuf))
    return True


def _scatter(
    ring: Communicator, x: np.ndarray, name: str, received: Message, counts: list[int] | None, whole: bool
) -> None:
    """With `whole`, the receive buffer held the operand, and this rank's result goes to its start."""
    data = received.load() if whole else received.space()
    out = data.view(x.dtype)
    if whole:
        out = out[: counts[ring.rank] if counts else len(x) // ring.size]
    if np.may_share_memory(x, out):
        out[:] = ring.reduce_scatter(x, name, out=np.empty_like(out), counts=counts)
    else:
        ring.reduce_scatter(x, name, out=out, counts=counts)
    received.store(data)
