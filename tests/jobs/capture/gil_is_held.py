"""One thread issues collectives from C++ while the main thread holds the GIL for a second."""

import ctypes
import threading
import time

import torch
import torch.distributed as dist

from rank_setup import init

init(healthy_calls=0)
# One C++ call that gives up the GIL, then issues a broadcast per tensor.
tensors = [torch.ones(1) for _ in range(20_000)]
arguments = (dist.group.WORLD, tensors, 1, 0)
thread = threading.Thread(target=dist._broadcast_coalesced, args=arguments)
thread.start()
while dist.group.WORLD._get_sequence_number_for_group() == 0:
    time.sleep(0.001)
began = time.time_ns()
ctypes.PyDLL(None).sleep(1)
ended = began + 10**9
thread.join()
print(began + 10**6, ended)
