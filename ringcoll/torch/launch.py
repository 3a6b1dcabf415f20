"""What the launch of this process means for its process groups."""

import multiprocessing
import os
from datetime import timedelta
from importlib import import_module

import torch.distributed as dist

from ringcoll.errors import RingcollError
from ringcoll.runtime.team import origin


def _can_load_mpi() -> bool:
    try:
        import_module("ringcoll.runtime.team.mpi")
    except RingcollError:
        return False
    return True


def meets_through_mpi(size: int) -> bool:
    """Whether this very process is a rank of an MPI launcher. `size` is PyTorch's count of the ranks, or -1.

    A rank may itself launch others, which inherit its variables. And srun may launch tasks with no MPI.
    """
    launch = origin.launch()
    if launch is None or "TORCHELASTIC_RUN_ID" in os.environ or multiprocessing.parent_process():
        return False
    if launch.ranks == 1 or "SLURM_STEP_NUM_TASKS" not in os.environ:
        return launch.ranks > 1
    offers_mpi = any(name.startswith(("PMI_", "PMIX_", "OMPI_")) for name in os.environ)
    return offers_mpi and size in (-1, launch.ranks) and _can_load_mpi()


def seconds_of(timeout: timedelta) -> float:
    """A group's timeout wins over RINGCOLL_TIMEOUT, unless it is left at PyTorch's default."""
    from ringcoll.api.settings import timeout_from_environment

    seconds = timeout.total_seconds()
    return timeout_from_environment(seconds) if timeout == dist.default_pg_timeout else seconds
