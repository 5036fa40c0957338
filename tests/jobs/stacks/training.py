"""What the jobs of the real stacks share. STALLING_RANK names the rank at fault, if any."""

import os
import time

import torch
import torch.distributed as dist
from torch import nn

STEPS = 4


def report(name, value):
    """One write, so that the lines of several ranks do not mix."""
    os.write(1, f"\nresult rank{dist.get_rank()} {name} {value}\n".encode())


def read_shard(step):
    if step == 3 and os.environ.get("STALLING_RANK") == str(dist.get_rank()):
        time.sleep(3600)


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8))


def train(model, before_step=read_shard, steps=STEPS):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(dist.get_rank())
    for step in range(1, steps + 1):
        before_step(step)
        loss = model(torch.randn(4, 8)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        report(f"loss{step}", loss.item().hex())


def finish():
    """Untraced too, torch can abort if Python ends while gloo still frees the last tensor."""
    time.sleep(0.2)
    dist.destroy_process_group()


def train_ddp(rank, world_size, **options):
    dist.init_process_group("gloo", rank=rank, world_size=world_size)
    train(nn.parallel.DistributedDataParallel(layers()), **options)
    finish()
