"""One rank of a scenario in accelerator/: on_accelerator.py SCENARIO"""

import os
import sys

if os.environ.get("ACTIVATE") == "before torch":
    import pytracer.auto

import torch.distributed as dist

if os.environ["ACCELERATOR"] == "npu":
    import torch_npu  # noqa: F401
if os.environ.get("ACTIVATE") == "after torch":
    import pytracer.auto  # noqa: F401

from accelerator import loops, parallel, simulator
from accelerator.devices import DEVICE

name = sys.argv[1]
mixed = f"cpu:gloo,{DEVICE.name.partition(':')[0]}:{DEVICE.backend}"
DEVICE.start(mixed if name.startswith("two_threads") else None)
{**vars(loops), **vars(parallel), **vars(simulator)}[name]()
dist.destroy_process_group()
