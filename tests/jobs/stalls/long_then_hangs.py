"""One rank reduces another dtype early on. Many calls later, all stand still."""

import time

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
for step in range(15_000):
    dist.all_reduce(torch.ones(8, dtype=torch.int32 if AT_FAULT and step == 2000 else None))
print("done", flush=True)
time.sleep(600)
