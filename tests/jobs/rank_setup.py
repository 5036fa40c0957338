"""What the small jobs share. The first argument is the rank at fault."""

import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
WORLD_SIZE = int(os.environ["WORLD_SIZE"])
AT_FAULT = sys.argv[1:2] == [str(RANK)]


def init(healthy_calls=3):
    scratch = os.environ.get("SCRATCH")
    where = f"file://{scratch}/store" if scratch else "env://"
    dist.init_process_group("gloo", where, timedelta(seconds=120), WORLD_SIZE, RANK)
    for _ in range(healthy_calls):
        dist.all_reduce(torch.ones(16))


def at_fault():
    """Tells the launcher that from here on, standing still is the planted hang."""
    if scratch := os.environ.get("SCRATCH"):
        Path(scratch, f"at-fault-{RANK}").touch()


def finish():
    """Untraced too, torch can abort or hang if it ends while gloo still frees the last tensor."""
    time.sleep(0.2)
    dist.destroy_process_group()
