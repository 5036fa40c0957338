"""A hook saves a checkpoint on rank 0 only."""

# expect {"culprits": [0], "step": 11, "needs": "lightning", "says": "Lightning writes"}
import os

import lightning as L
import torch
from torch.utils.data import DataLoader


class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def training_step(self, batch, index):
        loss = self.layer(batch).square().mean()
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def on_train_epoch_end(self):
        if self.global_rank == 0:  # cause
            self.trainer.save_checkpoint(f"{os.environ['SCRATCH']}/last.ckpt")


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = L.Trainer(accelerator="cpu", devices=3, strategy="ddp", max_epochs=2, **quiet)
trainer.fit(Model(), DataLoader(torch.randn(120, 16), batch_size=4))
