"""Evaluation, with its gather, runs only on the main process."""

# expect {"culprits": [0], "step": 10, "needs": "accelerate", "says": "Accelerate's gather"}
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(16, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
data = DataLoader(torch.randn(240, 16), batch_size=4)
model, optimizer, data = accelerator.prepare(model, optimizer, data)
for step, x in enumerate(data, 1):
    optimizer.zero_grad()
    accelerator.backward(model(x).square().mean())
    optimizer.step()
    if step % 10 == 0 and accelerator.is_main_process:  # cause
        print(accelerator.gather_for_metrics(model.module(x).detach()).mean())
