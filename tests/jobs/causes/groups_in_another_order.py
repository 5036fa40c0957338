"""One branch enters two groups in the other order."""

# expect {"culprits": [1], "step": 3}

import torch.distributed as dist

from training import ddp, loader, ones, train_step

others = dist.new_group()
model, optimizer = ddp()
dist.all_reduce(ones(), group=others)
for x in loader(odd_one=3):
    if x.isnan().any():  # cause
        dist.all_reduce(ones(), group=others)
        dist.barrier()
    else:
        dist.barrier()
        dist.all_reduce(ones(), group=others)
    train_step(model, optimizer, x.nan_to_num())
