"""MPI point-to-point, as the way to the ranks of other hosts."""

import threading
from collections.abc import Iterable
from contextlib import suppress

from ringcoll.kernels.layouts.shared import CONTROL_TAG, UNUSED_TAG
from ringcoll.kernels.layouts.transport import Request, TransportTable
from ringcoll.runtime.team import mpi
from ringcoll.runtime.team.bootstrap import Transport
from ringcoll.runtime.team.mpi import MPI

_isend = MPI.Comm.Isend  # mpi4py's own, as the drop-in takes its use as a sign that the program has messages in flight


class MpiTransport(Transport):
    """With peers, `comm` is its own. With none, it probes for a message that never comes, to let MPI progress."""

    carrier = "MPI"

    def __init__(self, comm: MPI.Intracomm, peers: list[int]) -> None:
        self._comm, self._peers = comm, peers
        self._sending: list[MPI.Request] = []
        self._arriving: list[tuple[int, bytearray, MPI.Request]] = []
        world = MPI.COMM_WORLD
        probed, source, tag = (comm, MPI.ANY_SOURCE, CONTROL_TAG) if peers else (world, world.rank, UNUSED_TAG)
        names = ("isend", "issend", "irecv", "test", "iprobe", "cancel")
        level, main = (
            MPI.Query_thread(),
            threading.get_ident() if MPI.Is_thread_main() else threading.main_thread().ident,
        )
        self.table = TransportTable(
            is_remote=bool(peers),
            comm=probed.handle,
            probe_source=source,
            probe_tag=tag,
            byte_type=MPI.BYTE.handle,
            is_concurrent=level == MPI.THREAD_MULTIPLE,
            only_thread=0 if level >= MPI.THREAD_SERIALIZED else main or 0,
            **{name: mpi.function_address(f"MPI_{name.title()}") for name in names},
        )

    def send_notice(self, packed: bytes) -> None:
        for peer in self._peers:
            with suppress(MPI.Exception):
                self._sending.append(_isend(self._comm, packed, peer, CONTROL_TAG))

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
