"""Rank 1 is killed in the first attempt of an elastic job."""

import os
import signal
import sys

import torch
import torch.distributed as dist

attempt, rank = os.environ["TORCHELASTIC_RESTART_COUNT"], int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{sys.argv[1]}/store{attempt}", rank=rank, world_size=2)
dist.all_reduce(torch.ones(4))
if (attempt, rank) == ("0", 1):
    os.kill(os.getpid(), signal.SIGKILL)
dist.barrier()
dist.destroy_process_group()  # or gloo can abort a rank that exits on a busy machine
