"""MPI point-to-point, as the way to the ranks of other hosts."""

import ctypes
import threading
from collections.abc import Iterable
from contextlib import suppress

from ringcoll.kernels.layouts.plan import Request
from ringcoll.kernels.layouts.shared import CONTROL_TAG, UNUSED_TAG
from ringcoll.kernels.layouts.state import MpiLink
from ringcoll.runtime.team import mpi
from ringcoll.runtime.team.meeting import Wire
from ringcoll.runtime.team.mpi import MPI

_SCRATCH_WORDS = 16  # a flag and the largest MPI_Status


class MpiWire(Wire):
    """With peers, `comm` is its own. With none, it probes for a message that never comes, to let MPI progress."""

    carrier = "MPI"

    def __init__(self, comm: MPI.Intracomm, peers: list[int]) -> None:
        self._comm, self._peers = comm, peers
        self._sending: list[MPI.Request] = []
        self._arriving: list[tuple[int, bytearray, MPI.Request]] = []
        self._scratch = (ctypes.c_int64 * _SCRATCH_WORDS)()
        world = MPI.COMM_WORLD
        probed, source, tag = (comm, MPI.ANY_SOURCE, CONTROL_TAG) if peers else (world, world.rank, UNUSED_TAG)
        names = ("isend", "issend", "irecv", "test", "iprobe")
        self.link = MpiLink(
            remote=bool(peers),
            comm=probed.handle,
            probe_source=source,
            probe_tag=tag,
            byte_type=MPI.BYTE.handle,
            flag=ctypes.addressof(self._scratch),
            only_thread=0 if MPI.Query_thread() == MPI.THREAD_MULTIPLE else threading.get_ident(),
            may_poll=True,
            **{name: mpi.function_address(f"MPI_{name.title()}") for name in names},
        )

    def send_notice(self, packed: bytes) -> None:
        for peer in self._peers:
            with suppress(MPI.Exception):
                self._sending.append(self._comm.Isend(packed, peer, CONTROL_TAG))

    def receive_notices(self) -> list[tuple[int, bytes]]:
        notices, status = [], MPI.Status()
        with suppress(MPI.Exception):
            while message := self._comm.Improbe(MPI.ANY_SOURCE, CONTROL_TAG, status):
                packed = bytearray(status.Get_count())
                self._arriving.append((status.source, packed, message.Irecv(packed)))
            while self._arriving and self._arriving[0][2].Test():
                peer, packed, _ = self._arriving.pop(0)
                notices.append((peer, bytes(packed)))
            self._sending = [request for request in self._sending if not request.Test()]
        return notices

    def is_flushed(self) -> bool:
        return not self._sending

    def failed_ranks(self) -> list[int]:
        return mpi.failed_ranks(self._comm)

    def describe(self, error: int) -> str:
        return MPI.Get_error_string(error)

    def abandon(self, receives: Iterable[Request]) -> None:
        """The communicator is kept, as MPI would use its context again."""
        for request in receives:
            with suppress(MPI.Exception):
                receive = MPI.Request.fromhandle(request.handle)
                receive.Cancel()
                receive.Test()

    def free(self) -> None:
        with suppress(MPI.Exception):
            self._comm.Free()
