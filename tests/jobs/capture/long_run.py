"""Prints its resident megabytes after each given number of collectives."""

import sys
import weakref
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
done, sizes = 0, []
for count in map(int, sys.argv[1:]):
    tensors = weakref.WeakSet()
    for number in range(done, count):
        tensor = torch.ones(64)
        if work := dist.all_reduce(tensor, async_op=number % 2 == 1):
            work.wait()
        tensors.add(tensor)
    assert len(tensors) <= 3, "tensors were kept alive"  # gloo's two threads each hold their last
    done = count
    sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6)
print(sizes)
