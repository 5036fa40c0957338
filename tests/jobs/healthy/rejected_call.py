"""One rank makes a call that torch refuses, and carries on."""

import contextlib

import torch
import torch.distributed as dist

from rank_setup import RANK, finish, init

init()
if RANK == 1:
    with contextlib.suppress(RuntimeError, ValueError):
        dist.all_gather([torch.empty(3)], torch.ones(3))
dist.all_reduce(torch.ones(4))
finish()
