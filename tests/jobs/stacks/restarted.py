"""Rank 1 raises in the first attempt of an elastic job. The second attempt finishes."""

import os

import torch.distributed as dist
from torch import nn

from training import finish, layers, train

ATTEMPT = os.environ["TORCHELASTIC_RESTART_COUNT"]


def fail_once(step):
    if (ATTEMPT, dist.get_rank(), step) == ("0", 1, 3):
        raise OSError("the file server went away")


# A store of its own: torchrun's still holds the addresses of the attempt before.
meeting = f"file://{os.environ['SCRATCH']}/store{ATTEMPT}"
dist.init_process_group("gloo", meeting, rank=int(os.environ["RANK"]), world_size=2)
train(nn.parallel.DistributedDataParallel(layers()), fail_once)
finish()
