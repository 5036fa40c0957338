"""One thread issues collectives from C++ while the main thread holds the GIL for a second."""

import ctypes
import threading
import time

import torch
import torch.distributed as dist

from rank_setup import init

init(healthy_calls=0)


@torch.jit.script  # so that it runs without the GIL
def reduce_often():
    for _ in range(5000):
        pending = torch.ops._c10d_functional.all_reduce(torch.ones(1), "sum", "0")
        torch.ops._c10d_functional.wait_tensor(pending)


thread = threading.Thread(target=reduce_often)
thread.start()
while dist.group.WORLD._get_sequence_number_for_group() == 0:
    time.sleep(0.001)
began = time.time_ns()
ctypes.PyDLL(None).sleep(1)
ended = began + 10**9
thread.join()
print(began + 10**6, ended)
