"""DeepSpeed ZeRO-3, for its own launcher."""

import sys

import deepspeed
import torch

from training import STEPS, layers, read_shard, report

sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # minutes of compiling, unused
deepspeed.init_distributed("gloo")
model = layers()
config = {
    "train_micro_batch_size_per_gpu": 4,
    "zero_allow_untested_optimizer": True,
    "zero_optimization": {
        "stage": 3,
        "reduce_bucket_size": 1000,
        "stage3_param_persistence_threshold": 10,
    },
}
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
torch.manual_seed(engine.global_rank)
for step in range(1, STEPS + 1):
    read_shard(step)
    loss = engine(torch.randn(4, 8)).square().mean()
    engine.backward(loss)
    engine.step()
    report(f"loss{step}", loss.item().hex())
with deepspeed.zero.GatheredParameters(list(model.parameters())):
    report("weights", sum(weights.sum().item() for weights in model.parameters()).hex())
