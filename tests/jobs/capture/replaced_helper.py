"""Imports a stand-in torch_npu that replaces a function of torch's, as some real releases do."""

import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

from rank_setup import init

REPLACEMENTS = {
    "copy": "c10d._new_process_group_helper = inspect.unwrap(c10d._new_process_group_helper)",
    "chain": "old = c10d._new_process_group_helper\n"
    "c10d._new_process_group_helper = functools.wraps(old)(lambda *a, **k: old(*a, **k))",
}
with tempfile.TemporaryDirectory() as directory:
    imports = "import functools, inspect, torch.distributed.distributed_c10d as c10d\n"
    Path(directory, "torch_npu.py").write_text(imports + REPLACEMENTS[sys.argv[1]])
    sys.path.append(directory)
    import torch_npu  # noqa: F401

init()
dist.all_reduce(torch.ones(1), group=dist.new_group([0, 1]))
dist.destroy_process_group()
