"""Send and receive, as MPI point-to-point messages on a communicator that carries nothing else."""

import threading
import time
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ringcoll.errors import CollectiveTimeout, MismatchError, PeerFailure, RingcollError, name_ranks
from ringcoll.runtime.team import mpi
from ringcoll.runtime.team.mpi import MPI
from ringcoll.torch.tensors import Unpack, source_of, target_of
from ringcoll.torch.work import Work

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
            mpi.pause(start)

    def _source_rank(self) -> int:
        return self._status.Get_source()

    source_rank = _source_rank


class Messages:
    """Owns `comm`. Its highest tag is for `meet`, and the others are the user's."""

    def __init__(self, comm: MPI.Intracomm, seconds: float) -> None:
        self._comm, self._seconds = comm, seconds
        self._meeting_tag: int = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767
        self._pending: dict[MessageWork, None] = {}  # MPI uses their buffers even if the caller drops them

    def send(self, tensors: Sequence[Tensor], peer: int, tag: int) -> MessageWork:
        self._check(peer, tag)
        request = self._comm.Isend([source_of(tensors).view(np.uint8), MPI.BYTE], peer, tag)
        return self._keep(MessageWork(f"send to rank {peer} with tag {tag}", tensors, request, self._seconds))

    def receive(self, tensors: Sequence[Tensor], peer: int | None, tag: int) -> MessageWork:
        """From any rank if `peer` is None."""
        self._check(peer or 0, tag)
        target, unpack = target_of(tensors)
        request = self._comm.Irecv([target.view(np.uint8), MPI.BYTE], MPI.ANY_SOURCE if peer is None else peer, tag)
        name = f"recv from {'any rank' if peer is None else f'rank {peer}'} with tag {tag}"
        return self._keep(MessageWork(name, tensors, request, self._seconds, target.nbytes, unpack))

    def meet(self, ranks: Sequence[int], seconds: float) -> None:
        """Return when all of `ranks` have called this."""
        start = time.monotonic()
        awaited = {rank: self._comm.Irecv(bytearray(), rank, self._meeting_tag) for rank in ranks}
        for rank in ranks:
            self._comm.Isend(b"", rank, self._meeting_tag).Free()
        while awaited := {rank: request for rank, request in awaited.items() if not request.Test()}:
            if time.monotonic() - start > seconds:
                raise CollectiveTimeout(f"new_group timed out after {seconds:g} s waiting for {name_ranks(awaited)}")
            mpi.pause(start)

    def close(self) -> None:
        if self._comm and not MPI.Is_finalized():
            for transfer in list(self._pending):
                if not transfer.is_completed():
                    transfer.abandon(RingcollError("the process group was destroyed before the message arrived"))
            self._pending.clear()
            self._comm.Free()

    def _check(self, peer: int, tag: int) -> None:
        if not self._comm:
            raise RingcollError("the process group has been destroyed")
        if not 0 <= peer < self._comm.size:
            raise ValueError(f"the peer must be a rank from 0 to {self._comm.size - 1}, not {peer}")
        if not 0 <= tag < self._meeting_tag:
            raise ValueError(f"tag must be from 0 to {self._meeting_tag - 1}, not {tag}")

    def _keep(self, transfer: MessageWork) -> MessageWork:
        for earlier in list(self._pending):
            if earlier.is_completed():
                self._pending.pop(earlier, None)
        self._pending[transfer] = None
        return transfer
