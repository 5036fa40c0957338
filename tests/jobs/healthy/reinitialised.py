"""The default group is destroyed and made again, so its name comes back."""

import os

import torch
import torch.distributed as dist

from rank_setup import RANK, WORLD_SIZE, init

init()
dist.destroy_process_group()
again = f"file://{os.environ['SCRATCH']}/again"
dist.init_process_group("gloo", again, world_size=WORLD_SIZE, rank=RANK)
dist.broadcast(torch.ones(3), src=0)
dist.destroy_process_group()
