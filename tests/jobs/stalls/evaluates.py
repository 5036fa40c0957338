"""One rank announces a pause, and stays in it until a line of input arrives."""

import sys

import torch
import torch.distributed as dist

import pytracer
from rank_setup import AT_FAULT, init

init()
pytracer.step()
if AT_FAULT:
    with pytracer.expected_pause("evaluation", float(sys.argv[2])):
        print("evaluating", flush=True)
        sys.stdin.readline()  # here
dist.all_reduce(torch.ones(1))
dist.destroy_process_group()
