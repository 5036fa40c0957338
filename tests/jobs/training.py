"""What the programs in causes/ share: a small model and its data, on gloo or on a GPU."""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

RANK = int(os.environ["RANK"])
DEVICE = torch.device(f"cuda:{RANK}" if os.environ.get("ACCELERATOR") else "cpu")

if DEVICE.type == "cuda":
    torch.cuda.set_device(DEVICE)
dist.init_process_group("nccl" if DEVICE.type == "cuda" else "gloo")


def ddp(module=None):
    model = DistributedDataParallel((module or torch.nn.Linear(16, 16)).to(DEVICE))
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def loader(batches=12, odd_one=None):
    """Rank 1's batch number `odd_one`, counted from 1, is all NaN."""
    data = torch.randn(batches, 4, 16)
    if RANK == 1 and odd_one:
        data[odd_one - 1] = torch.nan
    return DataLoader(data, batch_size=None)


def ones(count=1):
    return torch.ones(count, device=DEVICE)


def train_step(model, optimizer, batch):
    optimizer.zero_grad()
    model(batch.to(DEVICE)).square().mean().backward()
    optimizer.step()
