"""One rank sleeps in host code, and leaves in good order when the job is told to stop."""

import signal
import sys
import time

import torch.distributed as dist

from rank_setup import AT_FAULT, init


def leave(*_):
    dist.destroy_process_group()
    sys.exit(0)


init()
if AT_FAULT:
    signal.signal(signal.SIGTERM, leave)
    time.sleep(600)  # here
dist.barrier()
