"""What a small call costs through PyTorch, and a token of tensor-parallel decoding.

    torchrun --standalone --nproc-per-node 2 bench/torch_costs.py [--deepspeed deepspeed-0.20.3]

`--deepspeed` names its unpacked source package, from which only the shared-memory kernel is built. That needs a C++
compiler and ninja.
"""

import argparse
import os
import random
import statistics
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import ringcoll.torch

ROUNDS = 21
LAYERS = 12


class Ended(dist.Work):
    def wait(self, timeout: object = None) -> bool:
        return True


class Idle(dist.ProcessGroup):
    """A backend that does nothing, and as little as one can."""

    ended = Ended()

    def allreduce(self, tensors: object, opts: object) -> dist.Work:
        return self.ended


def compare(label: str, first: Callable[[], object], second: Callable[[], object], repeats: int = 2000) -> None:
    """The two take turns. A time is the median over the rounds of the slowest rank's mean."""
    seconds = torch.empty(ROUNDS, 2, dtype=torch.float64)
    for row in seconds:
        for column, call in enumerate((first, second)):
            call()
            dist.barrier()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            row[column] = (time.perf_counter() - start) / repeats
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    ratio = statistics.median((seconds[:, 0] / seconds[:, 1]).tolist())
    if dist.get_rank() == 0:
        print(f"{label:<62}{'{:10.2f}{:10.2f}'.format(*seconds.median(dim=0).values * 1e6)}{ratio:8.3f}", flush=True)


def changing_splits(group: dist.ProcessGroup) -> Callable[[], object]:
    """Each rank sends each other up to 16 rows of 256 bytes."""
    rank, size, chance = dist.get_rank(), dist.get_world_size(), random.Random(0)
    x, out, calls = torch.zeros(16 * size, 64), torch.zeros(16 * size, 64), []
    for _ in range(5000):
        rows = [[chance.randint(0, 16) for _ in range(size)] for _ in range(size)]
        sent, expected = rows[rank], [row[rank] for row in rows]
        calls.append((out[: sum(expected)], x[: sum(sent)], expected, sent))
    turns = cycle(calls)
    return lambda: dist.all_to_all_single(*next(turns), group=group)


def token(width: int, all_reduce: Callable[[torch.Tensor], object]) -> Callable[[], object]:
    """The matrix products of a transformer's layers on one token, with their two all-reduces a layer."""
    part = width // dist.get_world_size()
    blocks = [(torch.randn(n * part, width) / width, torch.randn(width, n * part) / width) for n in (1, 4)]

    @torch.inference_mode()
    def decode() -> None:
        x = torch.ones(1, width)
        for up, down in blocks * LAYERS:
            y = torch.nn.functional.linear(torch.nn.functional.linear(x, up).relu_(), down)
            all_reduce(y)
            x = x + y

    return decode


def deepspeeds_kernel(source: Path) -> Callable[[torch.Tensor], object]:
    from torch.utils.cpp_extension import load

    files = [str(source / "csrc/cpu/comm" / name) for name in ("shm_interface.cpp", "shm.cpp")]
    os.environ["LOCAL_SIZE"] = str(dist.get_world_size())
    load("deepspeed_shm", files, extra_cflags=["-O2", "-fopenmp"]).initialize(dist.get_world_size(), dist.get_rank())
    return torch.ops.deepspeed.inference_all_reduce_


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--deepspeed", type=Path, metavar="SOURCE")
    options = parser.parse_args()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    dist.init_process_group("ringcoll")
    dist.Backend.register_backend("idle", lambda store, rank, size, timeout: Idle(rank, size), devices=["cpu"])
    Idle.setGroupName = Idle.setGroupDesc = lambda self, text: None
    world, gloo, idle = dist.group.WORLD, dist.new_group(backend="gloo"), dist.new_group(backend="idle")
    comm, tensor, array = ringcoll.torch.communicator(gloo), torch.zeros(256), np.zeros(256, np.float32)

    def plain(group: dist.ProcessGroup = world) -> None:
        dist.all_reduce(tensor, group=group)

    def queued(group: dist.ProcessGroup = world) -> None:
        dist.all_reduce(tensor, group=group, async_op=True).wait()

    if dist.get_rank() == 0:
        print(f"{'':<62}{'first us':>10}{'second us':>10}{'ratio':>8}")
    compare("Communicator, 1 KiB: a tensor, an array", lambda: comm.all_reduce(tensor), lambda: comm.all_reduce(array))
    compare("dist.all_reduce, 1 KiB: ringcoll, a backend that does nothing", plain, lambda: plain(idle))
    compare("The same: async_op and wait(), synchronous", queued, plain)
    compare("all_to_all_single with new splits: Gloo, ringcoll", changing_splits(gloo), changing_splits(world), 200)
    if options.deepspeed:
        theirs, ours, name = deepspeeds_kernel(options.deepspeed), torch.ops.ringcoll.all_reduce_, gloo.group_name
        compare("The operator, 1 KiB: ringcoll, DeepSpeed", lambda: ours(tensor, name), lambda: theirs(tensor))
        for width in (256, 1024):
            pair = token(width, lambda y: ours(y, name)), token(width, lambda y: theirs(y))
            compare(f"A token at width {width}: ringcoll, DeepSpeed", *pair, 20)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
