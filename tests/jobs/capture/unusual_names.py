"""Issues a collective from a file and a function whose names are not ASCII."""

import torch
import torch.distributed as dist

from rank_setup import init

init(healthy_calls=0)
source = "def 训练():\n    dist.all_reduce(torch.ones(1))\n训练()"
exec(compile(source, '/数据/é "x" 🙂.py', "exec"), {"dist": dist, "torch": torch})
