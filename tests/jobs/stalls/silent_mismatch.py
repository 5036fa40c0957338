"""One rank once reduces another dtype, which gloo lets pass. The job goes on until told to stop."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
scratch = Path(os.environ["SCRATCH"])
stop = torch.zeros(1)
for step in range(100_000):
    if step == 30:
        dist.all_reduce(torch.ones(8, dtype=torch.int32 if AT_FAULT else torch.float32))  # here
        (scratch / "planted").touch()
    dist.all_reduce(stop.fill_((scratch / "stop").exists()))
    if stop.item():
        break
    time.sleep(0.05)
dist.destroy_process_group()
