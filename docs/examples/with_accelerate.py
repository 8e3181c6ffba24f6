"""Train on handwritten digits with Accelerate, in one process or several.

accelerate launch docs/examples/with_accelerate.py
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from accelerate import Accelerator
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader, TensorDataset, random_split

from meters import TrainMeter, ValMeter

CONFIG = {"epochs": 5, "lr": 0.01}

if __name__ == "__main__":
    torch.manual_seed(0)
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    train_set, val_set = random_split(TensorDataset(x.float() / 16, y), [0.8, 0.2])
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.AdamW(model.parameters(), CONFIG["lr"])
    accelerator = Accelerator()
    model, optimizer, train_loader, val_loader = accelerator.prepare(
        model, optimizer, DataLoader(train_set, 32, shuffle=True), DataLoader(val_set, 32)
    )

    group = dist.group.WORLD if accelerator.num_processes > 1 else None
    train = TrainMeter(
        max_epoch=CONFIG["epochs"], config=CONFIG, sinks="runs/accelerate/stats.jsonl", process_group=group
    )
    val = ValMeter(train=train, process_group=group)
    with train:
        for epoch in range(CONFIG["epochs"]):
            for x, y in train.track(train_loader, epoch):
                logits = model(x)
                loss = F.cross_entropy(logits, y)
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
                train.update_stats(loss=loss, lr=optimizer, preds=logits, labels=y)
            train.log_epoch_stats()

            with torch.no_grad():
                for x, y in val.track(val_loader):
                    logits = model(x)
                    val.update_stats(
                        loss=F.cross_entropy(logits, y, reduction="none"), preds=logits, labels=y
                    )
            stats = val.log_epoch_stats()
            accelerator.print(f"epoch {stats.epoch}: {stats.top1_err:.2f}% error on {stats.samples} samples")
    accelerator.end_training()
