"""New teams from an old one: a part of it, or its survivors."""

import pickle
import time
from collections.abc import Sequence

from ringcoll.errors import CollectiveTimeout, PeerFailure
from ringcoll.kernels.layouts.shared import CREATE_TAG, REGROUP_TAG
from ringcoll.runtime.team import mpi
from ringcoll.runtime.team.members import Team
from ringcoll.runtime.team.mpi import MPI


def subteam(team: Team, ranks: Sequence[int]) -> Team:
    """Collective among `ranks` alone, which become ranks 0, 1, ... of the new team."""
    return team.part(mpi.comm_of(team.comm, ranks, CREATE_TAG), ranks)


def split(team: Team, ranks: Sequence[int], number: int) -> Team | None:
    """Collective on the whole team. Each rank names those of its own part, in their new order, or none."""
    comm = MPI.Intracomm(team.comm).Split(*((ranks[0], ranks.index(team.rank)) if ranks else (MPI.UNDEFINED, 0)))
    return team.part(MPI.Intracomm(comm), ranks, number) if ranks else None


def agree_on_failed(team: Team, failed: list[int]) -> None:
    """Make sure that all survivors are here and name the same ranks, as MPI would hang otherwise."""
    peers = [rank for rank in range(team.size) if rank not in failed and rank != team.rank]
    own, start = pickle.dumps(failed), time.monotonic()
    named = {team.rank: failed}
    try:
        sends = [team.comm.Isend(own, peer, REGROUP_TAG) for peer in peers]
        while (missing := [peer for peer in peers if peer not in named]) or not MPI.Request.Testall(sends):
            for peer in missing:
                status = MPI.Status()
                if team.comm.Iprobe(peer, REGROUP_TAG, status):
                    packed = bytearray(status.Get_count())
                    team.comm.Recv(packed, peer, REGROUP_TAG)
                    named[peer] = pickle.loads(packed)
                    if named[peer] != failed:
                        raise team.disagreement("reconfigure", "failed", {r: str(v) for r, v in named.items()})
            if time.monotonic() - start > team.timeout:
                raise CollectiveTimeout(
                    f"reconfigure timed out after {team.timeout:g} s waiting for {team.name(missing or peers)}; "
                    "all survivors must call it and name the same ranks"
                )
            mpi.pause(start)
    except MPI.Exception as error:
        raise PeerFailure(f"reconfigure: a rank that is not in failed={failed} has died ({error})") from None


def require_fault_tolerance() -> None:
    if not mpi.tolerates_faults():
        raise ValueError(
            "this MPI cannot find the survivors itself; name the ranks with failed=[...], "
            "or launch with Open MPI's `mpirun --with-ft ulfm`"
        )


def survivors(team: Team) -> tuple[Team, list[int]]:
    """Collective among the living ranks, through ULFM. Returns their team and their old ranks."""
    shrunk = team.comm.Shrink()
    old, new = team.comm.Get_group(), shrunk.Get_group()
    ranks = new.Translate_ranks(None, old)
    old.Free()
    new.Free()
    return team.part(MPI.Intracomm(shrunk), ranks), ranks
