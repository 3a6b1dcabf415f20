"""Data-parallel training with DistributedDataParallel.

torchrun --standalone --nproc-per-node 4 examples/ddp_training.py
mpirun -n 4 python examples/ddp_training.py --compare    # also trains on Gloo, on this host
"""

import argparse
import hashlib
import os

import torch
import torch.distributed as dist
from torch import nn

import ringcoll.torch  # noqa: F401  (registers the backend)

FEATURES, BATCH = 64, 32


def train(steps: int, group: dist.ProcessGroup | None = None) -> None:
    """Fit a small network to a fixed random function. Each rank draws its own batches."""
    torch.manual_seed(0)
    truth = torch.randn(FEATURES, 1) / FEATURES**0.5
    torch.manual_seed(1 + dist.get_rank())  # DDP replaces each rank's first weights with rank 0's
    layers = nn.Sequential(nn.Linear(FEATURES, 512), nn.Tanh(), nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 1))
    model = nn.parallel.DistributedDataParallel(layers, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.5)

    losses = torch.empty(steps)
    for step in range(steps):
        inputs = torch.randn(BATCH, FEATURES)
        loss = nn.functional.mse_loss(model(inputs), torch.sin(inputs @ truth))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses[step] = loss.detach()

    dist.all_reduce(losses, group=group)
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
    digests = [None] * dist.get_world_size()
    dist.all_gather_object(digests, hashlib.sha256(weights).hexdigest()[:12], group=group)
    if dist.get_rank() == 0:
        backend = dist.get_backend(group)
        print(backend, "losses:", *(f"{loss:.7f}" for loss in losses / dist.get_world_size()))
        print(backend, "weights:", *digests)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small network with DDP on ringcoll.")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--compare", action="store_true", help="train again on Gloo, over loopback")
    arguments = parser.parse_args()

    torch.set_num_threads(1)  # unlike torchrun, mpirun does not limit each rank's threads
    dist.init_process_group("ringcoll")
    train(arguments.steps)
    if arguments.compare:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        train(arguments.steps, dist.new_group(backend="gloo"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
