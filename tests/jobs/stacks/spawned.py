"""DDP under torch.multiprocessing.spawn."""

import torch.multiprocessing

from training import train_ddp

if __name__ == "__main__":
    torch.multiprocessing.spawn(train_ddp, args=(2,), nprocs=2)
