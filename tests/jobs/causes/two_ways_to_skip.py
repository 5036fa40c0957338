"""Two conditions could have skipped the batch, and nothing shows which did."""

# expect {"culprits": [1], "step": 4, "says": "may be the cause"}

import torch.distributed as dist

from training import ddp, loader, train_step

model, optimizer = ddp()
for x in loader(odd_one=4):
    if x.isinf().any():
        continue
    if x.isnan().any():
        continue
    train_step(model, optimizer, x)
dist.barrier()
