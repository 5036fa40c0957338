"""Hugging Face Trainer, with an evaluation. Like most such scripts, it never destroys its group."""

import os

import tiny_llama
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

from training import STEPS, read_shard, report


class Progress(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        read_shard(state.global_step + 1)

    def on_log(self, args, state, control, logs, **_):
        for name in {"loss", "eval_loss"} & set(logs):
            report(f"{name}{state.global_step}", logs[name])


model = tiny_llama.model()
rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(260, (21, 8))]
arguments = TrainingArguments(
    os.environ["SCRATCH"],
    use_cpu=True,
    ddp_backend="gloo",
    max_steps=STEPS,
    per_device_train_batch_size=2,
    logging_steps=1,
    eval_strategy="steps",
    eval_steps=2,
    save_steps=2,
    report_to=[],
    disable_tqdm=True,
)
Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:5], callbacks=[Progress()]).train()
