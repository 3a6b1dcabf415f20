"""Ranks that meet through an MPI communicator."""

import pickle
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ringcoll.errors import CollectiveTimeout, PeerFailure, disagreement, name_ranks
from ringcoll.kernels.layouts.shared import CREATE_TAG, REGROUP_TAG
from ringcoll.runtime.team import mpi
from ringcoll.runtime.team.bootstrap import Bootstrap, pause
from ringcoll.runtime.team.mpi import MPI
from ringcoll.runtime.team.mpi_transport import MpiTransport


class MpiBootstrap(Bootstrap):
    """ringcoll sends no data on `comm`. It frees one that it `owns`, and makes that return its errors."""

    def __init__(self, comm: MPI.Comm, owns: bool = True) -> None:
        self.comm, self._owns = MPI.Intracomm(comm), owns
        self.rank, self.size = comm.rank, comm.size
        self.job_rank, self.job_size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
        self.has_threads = MPI.Query_thread() == MPI.THREAD_MULTIPLE
        if owns:
            comm.Set_errhandler(MPI.ERRORS_RETURN)

    @classmethod
    def beside(cls, given: Any, seconds: float) -> "MpiBootstrap":
        """Collective. On a duplicate of the program's communicator, or of the world."""
        mpi.check_launch()
        parent = MPI.COMM_WORLD if given is None else given
        if not isinstance(parent, MPI.Comm) or not parent or parent.Is_inter():
            raise TypeError(f"mpi_comm must be an mpi4py intra-communicator, not {parent!r}")
        return cls(mpi.duplicate(parent, seconds))

    def share(self, item: Any, seconds: float) -> list[Any]:
        return mpi.all_gather(self.comm, item, seconds)

    def split(self, ranks: Sequence[int]) -> "MpiBootstrap | None":
        comm = self.comm.Split(*((ranks[0], ranks.index(self.rank)) if ranks else (MPI.UNDEFINED, 0)))
        return MpiBootstrap(comm) if ranks else None

    def without(self, failed: list[int], seconds: float) -> "MpiBootstrap":
        kept = [rank for rank in range(self.size) if rank not in failed]
        try:
            self._agree_on(failed, [rank for rank in kept if rank != self.rank], seconds)
        except MPI.Exception as error:
            raise PeerFailure(f"reconfigure: a rank that is not in failed={failed} has died ({error})") from None
        return MpiBootstrap(mpi.comm_of(self.comm, kept, CREATE_TAG))

    def _agree_on(self, failed: list[int], peers: list[int], seconds: float) -> None:
        """Make sure that all survivors are here and name the same ranks, as MPI would hang otherwise."""
        own, start, named = pickle.dumps(failed), time.monotonic(), {self.rank: failed}
        sends = [self.comm.Isend(own, peer, REGROUP_TAG) for peer in peers]
        while (missing := [peer for peer in peers if peer not in named]) or not MPI.Request.Testall(sends):
            for peer in missing:
                status = MPI.Status()
                if self.comm.Iprobe(peer, REGROUP_TAG, status):
                    packed = bytearray(status.Get_count())
                    self.comm.Recv(packed, peer, REGROUP_TAG)
                    named[peer] = pickle.loads(packed)
                    if named[peer] != failed:
                        raise disagreement("reconfigure", "failed", {r: str(v) for r, v in named.items()}, self.size)
            if time.monotonic() - start > seconds:
                raise CollectiveTimeout(
                    f"reconfigure timed out after {seconds:g} s waiting for {name_ranks(missing or peers)}; "
                    "all survivors must call it and name the same ranks"
                )
            pause(start)

    def can_find_survivors(self) -> bool:
        return mpi.tolerates_faults()

    def survivors(self) -> tuple["MpiBootstrap", list[int]]:
        shrunk = self.comm.Shrink()
        old, new = self.comm.Get_group(), shrunk.Get_group()
        ranks = new.Translate_ranks(None, old)
        old.Free()
        new.Free()
        return MpiBootstrap(shrunk), ranks

    def open_transport(self, peers: list[int], seconds: float) -> MpiTransport:
        """Duplicating the program's own communicator would run its attribute callbacks, so that one is split."""
        if not peers:
            return MpiTransport(self.comm, peers)
        private = mpi.duplicate(self.comm, seconds) if self._owns else MPI.Intracomm(self.comm.Split())
        private.Set_errhandler(MPI.ERRORS_RETURN)
        return MpiTransport(private, peers)

    def close(self) -> None:
        if self._owns:
            with suppress(MPI.Exception):
                self.comm.Free()
