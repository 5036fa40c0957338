"""One of a rank's data-loader workers never gets its sample."""

import time

import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

from rank_setup import AT_FAULT, at_fault, init


class Samples(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        if AT_FAULT and index == 5:
            at_fault()
            time.sleep(600)  # here
        return index


init()
for batch in DataLoader(Samples(), num_workers=2):
    dist.all_reduce(batch)
