"""The barrier after a save is indented under the test of the rank."""

# expect {"culprits": [0], "step": 4, "says": "made an extra barrier"}

import torch.distributed as dist

from training import ddp, loader, train_step

model, optimizer = ddp()
for step, x in enumerate(loader(), 1):
    train_step(model, optimizer, x)
    if step % 4 == 0:
        print("saving")
        if dist.get_rank() == 0:  # cause
            state = model.module.state_dict()
            dist.barrier()
