"""Train on handwritten digits with Lightning, and stop early by a meter's result.

python docs/examples/with_lightning.py
"""

import lightning as L
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset, random_split

from meters.integrations.lightning import MetersCallback


class Classifier(L.LightningModule):
    def __init__(self, lr: float = 0.01) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))

    def training_step(self, batch, batch_idx):
        x, y = batch
        logits = self.net(x)
        return {"loss": F.cross_entropy(logits, y), "preds": logits, "labels": y}

    def validation_step(self, batch, batch_idx):
        x, y = batch
        logits = self.net(x)
        return {"loss": F.cross_entropy(logits, y, reduction="none"), "preds": logits, "labels": y}

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), self.hparams.lr)


if __name__ == "__main__":
    torch.manual_seed(0)
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    train_set, val_set = random_split(TensorDataset(x.float() / 16, y), [0.8, 0.2])
    callbacks = [MetersCallback("runs/lightning/stats.jsonl"), EarlyStopping("val/top1_err")]
    trainer = L.Trainer(max_epochs=5, callbacks=callbacks, default_root_dir="runs/lightning", logger=False)
    trainer.fit(Classifier(), DataLoader(train_set, 32, shuffle=True), DataLoader(val_set, 32))
