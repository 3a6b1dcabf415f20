"""All-reduce and a DDP training step through torch.distributed, on ringcoll and on Gloo in one run.

torchrun --standalone --nproc-per-node 2 bench/torch_vs_gloo.py
"""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from torch import nn

import ringcoll.torch  # noqa: F401

SIZES = [8 << doubling for doubling in range(22)]  # 8 B to 16 MiB
ROUNDS = 5


def seconds_a_call(calls: list[Callable[[], object]], repeats: int) -> list[float]:
    """For each call, the median over rounds of the slowest rank's mean. The calls take turns."""
    seconds = torch.empty(1 + ROUNDS, len(calls), dtype=torch.float64)
    for row in seconds:
        for column, call in enumerate(calls):
            call()
            dist.barrier()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            row[column] = (time.perf_counter() - start) / repeats
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds[1:].median(dim=0).values.tolist()  # the first round warms up


def all_reduce(group: dist.ProcessGroup, nbytes: int) -> Callable[[], object]:
    tensor = torch.full([nbytes // 4], dist.get_rank() + 1.0)
    dist.all_reduce(tensor, group=group)
    assert (tensor == sum(range(dist.get_world_size() + 1))).all()
    return partial(dist.all_reduce, tensor.zero_(), group=group)


def training_step(group: dist.ProcessGroup, width: int) -> Callable[[], object]:
    layers = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(width, width), nn.Tanh())))
    model = nn.parallel.DistributedDataParallel(layers, process_group=group)
    optimizer, inputs = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(32, width)

    def step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return step


def report(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def compare(label: str, calls: list[Callable[[], object]], repeats: int) -> float:
    ours, gloo = seconds_a_call(calls, repeats)
    report(f"{label:>24} {ours * 1e6:12.1f} {gloo * 1e6:12.1f} {gloo / ours:8.2f}")
    return gloo / ours


def main() -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    dist.init_process_group("ringcoll")
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    report(f"{f'{dist.get_world_size()} ranks':>24} {'ringcoll us':>12} {'gloo us':>12} {'ratio':>8}")
    ratios = [
        compare(f"all_reduce {nbytes} B", [all_reduce(group, nbytes) for group in groups], 20 if nbytes < 2**20 else 4)
        for nbytes in SIZES
    ]
    report(f"{'geometric mean':>24} {statistics.geometric_mean(ratios):34.2f}")
    for width in (256, 1024):
        compare(f"DDP step, width {width}", [training_step(group, width) for group in groups], 4)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
