"""Prints what torch.compile makes of a training step: its graphs, its breaks and its result."""

import os
import sys
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters

import pytracer

traced = sys.argv[1] == "traced"
if traced:
    pytracer.start(os.environ["TRACES"])
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
torch.manual_seed(0)
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.Adam(model.parameters())
graphs = []


def backend(graph, inputs):
    graphs.append(len(graph.graph.nodes))
    return graph


@torch.compile(backend=backend, fullgraph=True)
def forward(data):
    with pytracer.span("forward") if traced else nullcontext():
        return model(data).sum()


@torch.compile(backend=backend)
def update():
    optimizer.step()


for _ in range(4):
    forward(torch.ones(4)).backward()
    update()
print(graphs, sum(counters["graph_break"].values()), model.weight.sum().item())
dist.destroy_process_group()
