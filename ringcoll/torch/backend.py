"""Registers the backend, and gives it its rendezvous. MPI starts only when a process group asks for it."""

import sys
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

_NAME = "ringcoll"


def _create_group(options: Any, _backend_options: Any) -> Any:
    from ringcoll.torch.joining import create_group

    return create_group(options)


def register() -> None:
    usual = distributed_c10d.rendezvous

    def rendezvous(url: str, rank: int = -1, world_size: int = -1, **options: Any) -> Iterator[Any]:
        # PyTorch does not tell a rendezvous which backend it serves. Its caller, init_process_group, knows.
        if _NAME not in str(sys._getframe(1).f_locals.get("backend")):
            return usual(url, rank, world_size, **options)
        from ringcoll.torch.joining import place_in_world, seconds_of
        from ringcoll.torch.store import shared_store

        rank, world_size = place_in_world(rank, world_size)
        if not url.startswith("env://"):
            return usual(url, rank, world_size, **options)
        return iter([(shared_store(seconds_of(options["timeout"])), rank, world_size)])

    distributed_c10d.rendezvous = rendezvous
    dist.Backend.register_backend(_NAME, _create_group, extended_api=True, devices=["cpu"])
