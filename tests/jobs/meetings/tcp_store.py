"""Ranks meet at a TCP store, and one of them has the fault that the second argument names."""

import os
import sys
import time

import torch.distributed as dist

from rank_setup import AT_FAULT, RANK, WORLD_SIZE

fault = sys.argv[2] if AT_FAULT else ""
if fault == "absent":
    os._exit(0)
if fault == "port":
    os.environ["MASTER_PORT"] = os.environ["OTHER_PORT"]
size = WORLD_SIZE + (fault == "size")
dist.init_process_group("gloo", rank=RANK - (fault == "rank"), world_size=size)
dist.barrier()
time.sleep(600)
