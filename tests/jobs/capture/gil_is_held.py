"""One thread issues collectives from C++ while the main thread holds the GIL for a second."""

import ctypes
import threading
import time

import torch
import torch.distributed as dist

from rank_setup import init

init(healthy_calls=0)


@torch.jit.script  # so that it runs without the GIL
def reduce_while(going):
    total = going
    while bool(total):
        pending = torch.ops._c10d_functional.all_reduce(going, "sum", "0")
        total = torch.ops._c10d_functional.wait_tensor(pending)
    return total


going = torch.ones(1)
thread = threading.Thread(target=reduce_while, args=[going])
thread.start()
while thread.is_alive() and dist.group.WORLD._get_sequence_number_for_group() == 0:
    time.sleep(0.001)
began = time.time_ns()
ctypes.PyDLL(None).sleep(1)
ended = began + 10**9
going.zero_()
thread.join()
print(began + 10**6, ended)
