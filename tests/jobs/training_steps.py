"""Five training steps with one all_reduce each, in the style that the second argument names."""

import sys

import torch
import torch.distributed as dist

import pytracer
import rank_setup

style = sys.argv[2]
rank_setup.init(healthy_calls=0)
torch.manual_seed(0)
model = torch.nn.Linear(4, 4)
optimizers = [torch.optim.SGD(model.parameters(), lr=0.1)]
if style == "two optimizers":
    optimizers = [torch.optim.SGD([parameter], lr=0.1) for parameter in model.parameters()]

for _ in range(5):
    with pytracer.span("forward and backward"):
        model(torch.ones(4)).sum().backward()
        dist.all_reduce(model.weight.grad)
    for optimizer in optimizers * (3 if style == "explicit" else 1):
        optimizer.step()
    if style == "explicit":
        pytracer.step()
rank_setup.finish()
