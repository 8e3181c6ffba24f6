"""A small sweep on handwritten digits: four learning rates, with five seeds each.

python docs/examples/sweep.py [folder]
meters report runs/sweep -o runs/sweep.html
"""

import sys
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from meters import TrainMeter, ValMeter
from meters.metrics import PerClass, TopK

EPOCHS = 10
RATES, SEEDS = (0.01, 0.03, 0.1, 0.2), range(5)


def loaders() -> list[DataLoader]:
    """For training, validation and the test. Every run gets the same split."""
    digits = load_digits()
    data = TensorDataset(torch.tensor(digits.data, dtype=torch.float32) / 16, torch.tensor(digits.target))
    parts = random_split(data, [0.6, 0.2, 0.2], torch.Generator().manual_seed(0))
    return [DataLoader(part, batch_size=32, shuffle=part is parts[0]) for part in parts]


@torch.inference_mode()
def evaluate(model: nn.Module, loader: DataLoader, meter: ValMeter, epoch: int) -> None:
    for x, y in meter.track(loader, epoch):
        logits = model(x)
        meter.update_stats(loss=nn.functional.cross_entropy(logits, y), preds=logits, labels=y)
    meter.log_epoch_stats()


def run(log: Path, lr: float, seed: int) -> None:
    torch.manual_seed(seed)
    train_loader, val_loader, test_loader = loaders()
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(train_loader))

    log.unlink(missing_ok=True)
    config = {"lr": lr, "seed": seed, "momentum": 0.9, "epochs": EPOCHS, "batch_size": 32}
    with TrainMeter(max_epoch=EPOCHS, log_period=5, sinks=log, config=config) as train:
        val = ValMeter(train=train, metrics=[TopK(1), PerClass(10, matrix=True)])
        for epoch in range(EPOCHS):
            for x, y in train.track(train_loader, epoch):
                with train.section("forward"):
                    logits = model(x)
                    loss = nn.functional.cross_entropy(logits, y)
                with train.section("backward"):
                    optimizer.zero_grad()
                    loss.backward()
                optimizer.step()
                train.update_stats(loss=loss, lr=optimizer, grad_norm=model, preds=logits, labels=y)
                schedule.step()
            train.log_epoch_stats()
            evaluate(model, val_loader, val, epoch)
        evaluate(model, test_loader, ValMeter(train=train, mode="test"), EPOCHS - 1)


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    for lr in RATES:
        for seed in SEEDS:
            run(folder / f"lr{lr}/seed{seed}/stats.jsonl", lr, seed)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/sweep"))
