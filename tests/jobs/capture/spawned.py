"""Activates by import, and starts its own ranks. Rank 1 raises."""

import sys

import torch
import torch.distributed as dist

import pytracer.auto  # noqa: F401


def train(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    dist.all_reduce(torch.ones(4))
    if rank == 1:
        raise ValueError("planted")
    dist.barrier()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, (sys.argv[2],), 2, start_method=sys.argv[1])
