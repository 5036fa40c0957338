"""One rank expects more from each peer than they send."""

import torch
import torch.distributed as dist

from rank_setup import AT_FAULT, RANK, WORLD_SIZE, at_fault, init

init()
at_fault()
expected = [3 if AT_FAULT and peer != RANK else 2 for peer in range(WORLD_SIZE)]
dist.all_to_all_single(
    torch.empty(sum(expected)), torch.ones(2 * WORLD_SIZE), expected, [2] * WORLD_SIZE
)
dist.barrier()
