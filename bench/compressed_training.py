"""Trains a small language model with DDP, exactly and with each compression, and prints the final losses.

    RINGCOLL_TRANSPORT=mpi mpirun -n 2 python bench/compressed_training.py

With that variable each rank counts as a host. The model is a transformer of two layers that predicts the next byte of
Python's own reference manual. The loss is on the last tenth of that text, which it is not trained on.
"""

import os
import statistics
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import nn

import ringcoll.torch  # noqa: F401

TEXT = torch.frombuffer(
    bytearray("".join(dict.fromkeys(topics.values())), "ascii", "replace"), dtype=torch.uint8
).long()
WIDTH, CONTEXT, BATCH, STEPS, SEEDS = 64, 32, 16, 600, 3


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.letters, self.places = nn.Embedding(128, WIDTH), nn.Parameter(torch.randn(CONTEXT, WIDTH))
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True)
        self.layers, self.head = nn.TransformerEncoder(layer, 2), nn.Linear(WIDTH, 128)

    def forward(self, passages: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        hidden = self.layers(self.letters(passages[:, :-1]) + self.places, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), passages[:, 1:].flatten())


def final_loss(group: dist.ProcessGroup, seed: int) -> float:
    split = len(TEXT) * 9 // 10
    training, unseen = TEXT[:split].unfold(0, CONTEXT + 1, 1), TEXT[split:].unfold(0, CONTEXT + 1, CONTEXT)
    torch.manual_seed(seed * dist.get_world_size() + dist.get_rank())
    model = nn.parallel.DistributedDataParallel(Model(), process_group=group)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(training[torch.randint(len(training), [BATCH])]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return float(model.module(unseen))


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("ringcoll")
    for os.environ["RINGCOLL_COMPRESS"] in ("none", "bfloat16", "int8"):
        group = dist.new_group()
        losses = [final_loss(group, seed) for seed in range(SEEDS)]
        sent = sum(group.communicator.stats()["bytes_to"].values()) / SEEDS / STEPS
        if dist.get_rank() == 0:
            figures = f"mean {statistics.mean(losses):.4f}, {sent:,.0f} bytes sent a step"
            print(f"{os.environ['RINGCOLL_COMPRESS']:9}", *(f"{loss:.4f}" for loss in losses), figures, flush=True)
    dist.destroy_process_group()
