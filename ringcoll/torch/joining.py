"""Finds a process group's ranks among those of the MPI job."""

import os
import shlex
import sys
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ringcoll.api.settings import timeout_from_environment
from ringcoll.communicator import Communicator
from ringcoll.errors import RingcollError
from ringcoll.runtime.team import mpi
from ringcoll.runtime.team.mpi import MPI
from ringcoll.torch.group import RingcollGroup
from ringcoll.torch.point_to_point import Messages

_CREATE_TAG = 32_749  # Open MPI sends Create_group's messages as ordinary ones, so keep clear of a program's usual tags


def seconds_of(timeout: timedelta) -> float:
    """A group's timeout wins over RINGCOLL_TIMEOUT, unless it is left at PyTorch's default."""
    seconds = timeout.total_seconds()
    return timeout_from_environment(seconds) if timeout == dist.default_pg_timeout else seconds


def place_in_world(rank: int, size: int) -> tuple[int, int]:
    """MPI's rank and size. Those that PyTorch has, where they are not -1, must be the same."""
    mpi.check_launch()
    world = MPI.COMM_WORLD
    if world.size == 1:
        launched = int(os.environ.get("WORLD_SIZE") or 1) if size == -1 else size
        if launched > 1:
            command = shlex.join(["python", *(word for word in sys.orig_argv[1:] if word != "-u")])
            raise RingcollError(
                f"PyTorch expects {launched} ranks, but this process is alone in its MPI world, as under torchrun "
                f"or torch.multiprocessing. The ringcoll backend needs MPI's launcher:\n"
                f"  mpirun -n {launched} {command}"
            )
    if rank not in (-1, world.rank) or size not in (-1, world.size):
        raise ValueError(
            f"init_process_group got rank={rank} and world_size={size}, but MPI made this process "
            f"rank {world.rank} of {world.size}; pass those, or leave both out"
        )
    return world.rank, world.size


def _default_group(seconds: float) -> RingcollGroup:
    own, arrival = MPI.COMM_WORLD.Idup()
    mpi.wait(arrival, seconds)
    return RingcollGroup(Communicator(own, timeout=seconds), Messages(own, seconds))


def _sub_group(ranks: list[int], seconds: float) -> RingcollGroup:
    """Collective among `ranks` alone."""
    if isinstance(dist.group.WORLD, RingcollGroup):
        dist.group.WORLD.messages.meet(ranks, seconds)  # Create_group has no timeout
    own = mpi.comm_of(MPI.COMM_WORLD, ranks, _CREATE_TAG)
    # RINGCOLL_TOPOLOGY describes the whole job.
    topology = None if ranks == list(range(MPI.COMM_WORLD.size)) else "host"
    return RingcollGroup(Communicator(own, topology=topology, timeout=seconds), Messages(own, seconds))


def create_group(options: Any) -> RingcollGroup:
    ranks, seconds = list(options.global_ranks_in_group), seconds_of(options.timeout)
    if ranks:
        place_in_world(dist.get_rank(), dist.get_world_size())
        return _sub_group(ranks, seconds)
    place_in_world(options.group_rank, options.group_size)
    return _default_group(seconds)
