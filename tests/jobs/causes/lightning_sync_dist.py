"""A metric is logged with sync_dist on rank 0 only. Lightning reduces it much later."""

# expect {"culprits": [0], "step": 1, "needs": "lightning", "says": "rank_zero_only=True"}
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
        if self.trainer.is_global_zero:  # cause
            self.log("norm", loss.detach(), on_step=False, on_epoch=True, sync_dist=True)
        return loss


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = L.Trainer(accelerator="cpu", devices=3, strategy="ddp", max_epochs=2, **quiet)
trainer.fit(Model(), DataLoader(torch.randn(120, 16), batch_size=4))
