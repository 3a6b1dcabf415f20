from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import ringcoll.torch  # noqa: F401


@pytest.fixture(autouse=True)
def world():
    if not dist.is_initialized():
        torch.set_num_threads(1)
        dist.init_process_group("ringcoll", timeout=timedelta(seconds=60))


@pytest.fixture
def everyones():
    def gather(item):
        dist.all_gather_object(items := [None] * dist.get_world_size(), item)
        return items

    return gather
