"""The Trainer's evaluation is called on the main process only."""

# expect {"culprits": [0], "step": 4, "needs": "transformers", "says": "predict() on every rank"}
import os

import torch
import torch.distributed as dist
from transformers import Trainer, TrainingArguments


class Model(torch.nn.Linear):
    def forward(self, x, labels=None):
        y = super().forward(x)
        return {"loss": y.square().mean(), "logits": y}


data = [{"x": torch.randn(16), "labels": 0} for _ in range(96)]
arguments = TrainingArguments(
    os.environ["SCRATCH"], max_steps=4, use_cpu=True, ddp_backend="gloo", save_strategy="no"
)
trainer = Trainer(Model(16, 1), arguments, train_dataset=data, eval_dataset=data)
trainer.train()
if trainer.is_world_process_zero():  # cause
    trainer.evaluate()
dist.barrier()
