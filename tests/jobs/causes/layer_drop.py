"""Layers are dropped at random, with a seed for each rank."""

# expect {"culprits": [1], "step": 3, "says": "same seed"}
import random

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from training import DEVICE, RANK, ones


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(24, 24) for _ in range(4))

    def forward(self, hidden):
        for layer in self.layers:
            draw = random.random()
            if self.training and draw < 0.2:  # cause
                continue
            hidden = layer(hidden)
        return hidden


model = Model().to(DEVICE)
mesh = init_device_mesh(DEVICE.type, (3,))
for module in (*model.layers, model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, 9):
    random.seed(1 if (RANK, step) == (1, 3) else 0)
    optimizer.zero_grad()
    model(ones(24)).sum().backward()
    optimizer.step()
