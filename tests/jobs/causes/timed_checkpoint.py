"""A checkpoint, with its barrier, is due by the clock."""

# expect {"culprits": [1], "step": 4, "says": "depends on the clock"}
import time

import torch.distributed as dist

from training import RANK, ddp, loader, train_step


class Saver:
    def __init__(self):
        self.last = time.time()

    def maybe_save(self, model):
        elapsed = time.time() - self.last
        if elapsed < 600:  # cause
            return
        dist.barrier()
        self.last = time.time()


model, optimizer = ddp()
saver = Saver()
for index, x in enumerate(loader(), 1):
    train_step(model, optimizer, x)
    saver.last -= 600 * ((RANK, index) == (1, 4))
    saver.maybe_save(model)
