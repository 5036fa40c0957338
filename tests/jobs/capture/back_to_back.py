"""Issues as many collectives as its argument says, as fast as it can, and is then killed."""

import os
import signal
import sys

import torch
import torch.distributed as dist

from rank_setup import init

init(healthy_calls=0)
tensor = torch.ones(1)
for _ in range(int(sys.argv[1])):
    dist.all_reduce(tensor)
os.kill(os.getpid(), signal.SIGKILL)
