"""wait_for_everyone is under the test for the main process."""

# expect {"culprits": [0], "step": 5, "needs": "accelerate", "says": "on every process"}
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
    if accelerator.is_main_process:  # cause
        print(step)
        if step % 5 == 0:
            accelerator.wait_for_everyone()
