"""One rank is blocked in functions whose names are not ASCII."""

import time

import torch.distributed as dist

from rank_setup import AT_FAULT, init


def 读取数据():
    time.sleep(600)  # here


def préparer():
    读取数据()


init()
if AT_FAULT:
    préparer()
dist.barrier()
