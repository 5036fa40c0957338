"""A batch without images skips the sharded vision tower."""

# expect {"culprits": [1], "step": 6, "says": "dummy input"}
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from training import DEVICE, RANK, ones


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.vision_tower = torch.nn.Linear(48, 24)
        self.language_model = torch.nn.Linear(24, 24)

    def forward(self, hidden, images=None):
        if images is not None:  # cause
            hidden = hidden + self.vision_tower(images)
        return self.language_model(hidden)


model = Model().to(DEVICE)
mesh = init_device_mesh(DEVICE.type, (3,))
for module in (model.vision_tower, model.language_model, model):
    fully_shard(module, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(1, 9):
    optimizer.zero_grad()
    model(ones(24), None if (RANK, step) == (1, 6) else ones(48)).sum().backward()
    optimizer.step()
