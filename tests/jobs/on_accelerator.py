"""One rank of a scenario in accelerator/: on_accelerator.py SCENARIO [ARGUMENT]"""

import os
import sys

if os.environ.get("ACTIVATE") == "before torch":
    import pytracer.auto

if os.environ["ACCELERATOR"] == "npu":
    import torch_npu  # noqa: F401
import torch.distributed as dist

if os.environ.get("ACTIVATE") == "after torch":
    import pytracer.auto  # noqa: F401

from accelerator import loops, parallel, probes, simulator
from accelerator.devices import DEVICE

name = sys.argv[1]
if os.environ.get("HIDE_NCCL"):
    simulator.hide_nccl_from_the_shim()
mixed = f"cpu:gloo,{DEVICE.name.partition(':')[0]}:{DEVICE.backend}"
DEVICE.start(mixed if name.startswith("two_threads") else None)
{**vars(loops), **vars(parallel), **vars(probes), **vars(simulator)}[name](*sys.argv[2:])
dist.destroy_process_group()
