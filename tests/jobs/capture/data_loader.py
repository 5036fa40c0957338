"""Loads data in forked workers, which inherit RANK."""

import torch
import torch.distributed as dist

from rank_setup import init

init(healthy_calls=0)
for batch in torch.utils.data.DataLoader(
    torch.ones(4, 2), num_workers=2, multiprocessing_context="fork"
):
    dist.all_reduce(batch.clone())
