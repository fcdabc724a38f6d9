"""Lightning with the strategy and precision given, on every GPU."""

import json
import sys

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        output = self.layer(batch)
        gpus = self.all_gather(torch.tensor(self.layer.weight.device.index)).tolist()
        if self.trainer.is_global_zero:
            result = {"wrapper": type(self.trainer.model).__name__, "gpus": gpus, "dtype": str(output.dtype)}
            print("RESULT", json.dumps(result), flush=True)
        loss = output.float().square().mean()
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    strategy, precision = sys.argv[1:]
    trainer = lightning.Trainer(strategy=strategy, precision=precision, max_epochs=1, enable_progress_bar=False)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=4))
