"""One rank makes two groups in the other order."""

import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
members = [[0, 1, 2], [1, 2, 3]]
for ranks in reversed(members) if AT_FAULT else members:
    dist.new_group(ranks)  # here
dist.barrier()
