"""Trains until the file `stop` appears. Rank 0 handles SIGTERM in the way that is named."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from rank_setup import RANK, init


def complain(*_):
    raise RuntimeError("could not save the checkpoint")


HANDLERS = {"exits": lambda *_: sys.exit(1), "raises": complain, "aborts": lambda *_: os.abort()}

if RANK == 0 and sys.argv[1] in HANDLERS:
    signal.signal(signal.SIGTERM, HANDLERS[sys.argv[1]])
init()
Path(os.environ["SCRATCH"], f"training-{RANK}").touch()
stop = torch.zeros(1)
while not stop.item():
    time.sleep(0.05)
    stop.fill_(Path(os.environ["SCRATCH"], "stop").exists())
    dist.all_reduce(stop)
dist.destroy_process_group()
