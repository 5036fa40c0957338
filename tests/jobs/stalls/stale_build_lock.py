"""A build that was killed left its lock behind."""

import os
from pathlib import Path

import torch.distributed as dist
from torch.utils.cpp_extension import load

from rank_setup import AT_FAULT, init

init()
if AT_FAULT:
    build = Path(os.environ["SCRATCH"])
    (build / "lock").touch()
    (build / "op.cpp").touch()
    load("op", [str(build / "op.cpp")], build_directory=str(build))  # here
dist.barrier()
