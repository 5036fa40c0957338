"""The default group is destroyed and made again, so its name comes back."""

import os

import torch
import torch.distributed as dist

from rank_setup import RANK, WORLD_SIZE, init

init()
dist.destroy_process_group()
dist.init_process_group("gloo", f"file://{os.environ['SCRATCH']}/again", None, WORLD_SIZE, RANK)
dist.broadcast(torch.ones(3), src=0)
dist.destroy_process_group()
