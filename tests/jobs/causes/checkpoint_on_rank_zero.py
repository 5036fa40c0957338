"""torch.distributed.checkpoint is called as torch.save would be."""

# expect {"culprits": [0], "step": 4, "says": "dcp.save"}
import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from training import DEVICE, ones

model = torch.nn.Sequential(torch.nn.Linear(24, 24), torch.nn.Linear(24, 24)).to(DEVICE)
mesh = init_device_mesh(DEVICE.type, (3,))
for module in (*model, model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, 9):
    optimizer.zero_grad()
    model(ones(24)).sum().backward()
    optimizer.step()
    if step % 4 == 0 and dist.get_rank() == 0:  # cause
        dcp.save(model.state_dict(), checkpoint_id=os.environ["SCRATCH"])
