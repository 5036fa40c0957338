"""One rank sleeps or raises before init_process_group."""

import sys
import time

import torch.distributed as dist

from rank_setup import AT_FAULT, init

if AT_FAULT and sys.argv[2] == "raises":
    raise FileNotFoundError("no config.json")
if AT_FAULT:
    time.sleep(600)  # here
init()
dist.barrier()
