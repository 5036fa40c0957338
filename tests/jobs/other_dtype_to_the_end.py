"""The other_dtype fault, for tests that need every rank to exit with status 0.

The fault job itself keeps its group: torchfrtrace cannot read a dump taken after the group is gone.
"""

import runpy
from pathlib import Path

import torch.distributed as dist

runpy.run_path(str(Path(__file__).parent / "faults/other_dtype.py"), run_name="__main__")
# Else a late gloo worker can abort the rank while Python shuts down, traced or not.
dist.destroy_process_group()
