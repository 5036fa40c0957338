"""One rank leaves out a group that it is not in, far into a loop."""

import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
for turn in range(60):
    if not (AT_FAULT and turn == 40):
        dist.new_group([0] if turn < 50 else [3])  # here
dist.new_group([0, 1, 2, 3])
dist.barrier()
