"""The ranks of a communicator, and where they run."""

import os
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ringcoll.errors import MismatchError, name_ranks
from ringcoll.runtime import mpi
from ringcoll.runtime.cores import quota_cores
from ringcoll.runtime.mpi import MPI

# A launcher's count of its ranks on this host. It sees the ranks outside a sub-communicator too.
_NEIGHBOURS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
_COMPILE_SECONDS = 600.0


class Member(NamedTuple):
    """One rank. Containers and network namespaces are hosts of their own, and may share a machine."""

    host: str
    machine: str
    pid: int
    pid_space: str
    cpus: frozenset[int]
    quota_cores: float
    neighbours: int
    token: int


def _describe_self() -> Member:
    host = machine = socket.gethostname()
    pid_space = ""
    with suppress(OSError):
        machine = Path("/proc/sys/kernel/random/boot_id").read_text()
        pid_space = machine + os.readlink("/proc/self/ns/pid")
    neighbours = max(int(text) if (text := os.environ.get(name, "")).isdigit() else 1 for name in _NEIGHBOURS)
    cpus = frozenset(os.sched_getaffinity(0))
    return Member(host, machine, os.getpid(), pid_space, cpus, quota_cores(), neighbours, secrets.randbits(63))


@dataclass(frozen=True)
class Team:
    """`comm` is private to ringcoll, so its messages never match the user's."""

    comm: MPI.Intracomm
    rank: int
    members: tuple[Member, ...]
    timeout: float

    @classmethod
    def gather(cls, comm: MPI.Intracomm, timeout: float) -> "Team":
        """Collective. The wait allows for another host that is still compiling."""
        comm.Set_errhandler(MPI.ERRORS_RETURN)
        members = mpi.all_gather(comm, _describe_self(), timeout + _COMPILE_SECONDS)
        return cls(comm, comm.rank, tuple(members), timeout)

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def hosts(self) -> list[str]:
        return [member.host for member in self.members]

    def share(self, item: Any) -> list[Any]:
        """Collective, for set-up only."""
        return mpi.all_gather(self.comm, item, self.timeout)

    def name(self, ranks: list[int]) -> str:
        """These ranks, and the host if there is only one rank."""
        return name_ranks(ranks) + (f" (host {self.members[ranks[0]].host})" if len(ranks) == 1 else "")

    def disagreement(self, subject: str, field: str, values: dict[int, Any]) -> MismatchError:
        holders: dict[Any, list[int]] = {}
        for rank in sorted(values):
            holders.setdefault(values[rank], []).append(rank)
        lines = [f"  {value} on {self.name(ranks)}" for value, ranks in holders.items()]
        if absent := [rank for rank in range(self.size) if rank not in values]:
            lines.append(f"  nothing yet from {self.name(absent)}")
        return MismatchError("\n".join([f"{subject}: ranks disagree on {field}", *lines]))

    def ranks_per_core(self, rank: int) -> float:
        """How crowded a rank's machine is, by affinity masks and by quota."""
        own = self.members[rank]
        near = [member for member in self.members if member.machine == own.machine]
        cpus = len(frozenset().union(*(member.cpus for member in near)))
        ranks = len(near)
        if all(member.cpus == own.cpus for member in near) and cpus > 1:  # unbound, so others share these cores
            ranks = max(ranks, own.neighbours)
        return ranks / min(cpus, own.quota_cores)
