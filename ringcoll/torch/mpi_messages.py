"""Send and receive, as MPI point-to-point messages on a communicator that carries nothing else."""

import threading
import time
import zlib
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ringcoll.api.arrays import view_of
from ringcoll.errors import CollectiveTimeout, MismatchError, PeerFailure, RingcollError, name_ranks
from ringcoll.runtime.failure import lifetime
from ringcoll.runtime.team.bootstrap import pause
from ringcoll.runtime.team.mpi import MPI
from ringcoll.torch.tensors import Unpack, source_of, target_of
from ringcoll.torch.threads import run_aside
from ringcoll.torch.work import Work, message_name

_MOVE_SECONDS = 0.001
_unreceived: list[MPI.Request] = []


class MessageWork(Work):
    """One message on its way. A receive has `expected_bytes`."""

    def __init__(
        self,
        name: str,
        tensors: Sequence[Tensor],
        request: MPI.Request,
        seconds: float,
        expected_bytes: int | None = None,
        unpack: Unpack = None,
    ) -> None:
        super().__init__(tensors)
        self._name, self._request, self._seconds = name, request, seconds
        self._expected_bytes, self._unpack = expected_bytes, unpack
        self._status, self._lock, self._ended = MPI.Status(), threading.Lock(), False

    def _test(self) -> bool:
        try:
            if not self._request.Test(self._status):
                return False
        except MPI.Exception as error:
            if error.Get_error_class() == MPI.ERR_TRUNCATE:
                raise MismatchError(f"{self._name}: expected {self._expected_bytes} bytes, but more came") from None
            raise PeerFailure(f"{self._name} failed: {error}") from None
        if self._expected_bytes is not None and (came := self._status.Get_count()) != self._expected_bytes:
            raise MismatchError(f"{self._name}: expected {self._expected_bytes} bytes, but {came} came")
        if self._unpack:
            self._unpack()
        return True

    def is_completed(self) -> bool:
        with self._lock:
            try:
                self._ended = self._ended or self._test()
            except Exception as error:
                self._ended, self._error = True, error
            return self._ended

    def abandon(self, error: Exception) -> None:
        """A receive is withdrawn. A send cannot be, so its request goes on holding the buffer."""
        with self._lock:
            if not self._ended:
                self._ended, self._error = True, error
                if self._expected_bytes is None:
                    _unreceived.append(self._request)
                else:
                    self._request.Cancel()
                    self._request.Test()

    def _block(self, seconds: float | None) -> None:
        start = time.monotonic()
        while not self.is_completed():
            waited = time.monotonic() - start
            if seconds and waited > seconds:
                raise CollectiveTimeout(f"wait() timed out after {seconds:g} s; the {self._name} is still pending")
            if not seconds and waited > self._seconds:
                self.abandon(CollectiveTimeout(f"{self._name} timed out after {self._seconds:g} s"))
            pause(start)

    def _source_rank(self) -> int:
        return self._status.Get_source()

    source_rank = _source_rank


class MpiMessages:
    """Owns `comm`. Its highest tag is for `meet`. A thread keeps pending messages moving, if MPI allows threads."""

    def __init__(self, comm: MPI.Intracomm, seconds: float) -> None:
        self._comm, self.seconds = comm, seconds
        self._bootstrap_tag: int = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767
        self._pending: dict[MessageWork, None] = {}  # MPI uses their buffers even if the caller drops them
        self._moving = threading.Lock()
        lifetime.hook_finalize()
        lifetime.before_exit.append(self.close)

    def send(self, tensors: Sequence[Tensor], peer: int, tag: int) -> MessageWork:
        own_tag = self._own_tag(tag)
        request = self._comm.Isend(_bytes_of(source_of(tensors)), peer, own_tag)
        return self._keep(MessageWork(message_name("send to", peer, tag), tensors, request, self.seconds))

    def receive(self, tensors: Sequence[Tensor], peer: int | None, tag: int) -> MessageWork:
        """From any rank if `peer` is None."""
        own_tag, (target, unpack) = self._own_tag(tag), target_of(tensors)
        request = self._comm.Irecv(_bytes_of(target), MPI.ANY_SOURCE if peer is None else peer, own_tag)
        name = message_name("recv from", peer, tag)
        return self._keep(MessageWork(name, tensors, request, self.seconds, target.nbytes, unpack))

    def meet(self, ranks: Sequence[int], seconds: float) -> None:
        """Return when all of `ranks` have called this."""
        start = time.monotonic()
        awaited = {rank: self._comm.Irecv(bytearray(), rank, self._bootstrap_tag) for rank in ranks}
        for rank in ranks:
            self._comm.Isend(b"", rank, self._bootstrap_tag).Free()
        while awaited := {rank: request for rank, request in awaited.items() if not request.Test()}:
            if time.monotonic() - start > seconds:
                raise CollectiveTimeout(f"new_group timed out after {seconds:g} s waiting for {name_ranks(awaited)}")
            pause(start)

    def close(self) -> None:
        if self._comm and not MPI.Is_finalized():
            for transfer in list(self._pending):
                if not transfer.is_completed():
                    transfer.abandon(RingcollError("the process group was destroyed before the message arrived"))
            self._pending.clear()
            self._comm.Free()
            lifetime.before_exit.remove(self.close)

    def _own_tag(self, tag: int) -> int:
        """PyTorch's tags have 31 bits, and MPI's may have fewer. The larger ones share the upper half of MPI's."""
        if not self._comm:
            raise RingcollError("the process group has been destroyed")
        half = self._bootstrap_tag // 2
        return tag if tag < self._bootstrap_tag else half + zlib.crc32(tag.to_bytes(4)) % half

    def _keep(self, transfer: MessageWork) -> MessageWork:
        self._forget_ended()
        self._pending[transfer] = None
        if MPI.Query_thread() == MPI.THREAD_MULTIPLE and self._moving.acquire(blocking=False):
            run_aside(self._move)
        return transfer

    def _forget_ended(self) -> None:
        for transfer in list(self._pending):
            if transfer.is_completed():
                self._pending.pop(transfer, None)

    def _move(self) -> None:
        """MPI moves a large message only while it is being called."""
        while True:
            time.sleep(_MOVE_SECONDS)
            self._forget_ended()
            if not self._pending:
                self._moving.release()
                if not (self._pending and self._moving.acquire(blocking=False)):  # one came just before the release
                    return


def _bytes_of(flat: Tensor) -> list[object]:
    return [view_of(flat, "tensor").view(np.uint8), MPI.BYTE]
