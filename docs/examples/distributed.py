"""Train on handwritten digits with DistributedDataParallel. Run it again, and it resumes.

torchrun --nproc-per-node 2 docs/examples/distributed.py [epochs]
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, random_split

from meters import TrainMeter, ValMeter

RUN = Path("runs/distributed")


def main(epochs: int) -> None:
    torch.manual_seed(0)
    digits = load_digits()
    data = TensorDataset(torch.tensor(digits.data, dtype=torch.float32) / 16, torch.tensor(digits.target))
    train_set, val_set = random_split(data, [1438, 359])  # An odd val set, so the sampler pads it.
    sampler = DistributedSampler(train_set)
    train_loader = DataLoader(train_set, batch_size=16, sampler=sampler)
    val_loader = DataLoader(val_set, batch_size=16, sampler=DistributedSampler(val_set, shuffle=False))

    net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.AdamW(net.parameters(), 0.01)
    train = TrainMeter(max_epoch=epochs, sinks=RUN / "stats.jsonl", process_group=dist.group.WORLD)
    val = ValMeter(max_epoch=epochs, sinks=RUN / "stats.jsonl", process_group=dist.group.WORLD)

    parts = {"net": net, "optimizer": optimizer, "train": train, "val": val}
    first_epoch = 0
    if (RUN / "last.pt").exists():
        saved = torch.load(RUN / "last.pt", weights_only=True)
        first_epoch = saved["epochs_done"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    model = DistributedDataParallel(net)

    for epoch in range(first_epoch, epochs):
        sampler.set_epoch(epoch)
        for x, y in train.track(train_loader, epoch):
            logits = model(x)
            loss = nn.functional.cross_entropy(logits, y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            train.update_stats(loss=loss, lr=optimizer, preds=logits, labels=y)
        train.log_epoch_stats(epoch)

        with torch.inference_mode():
            for x, y in val.track(val_loader, epoch):
                logits = net(x)
                # One loss per sample, so that the padded sample can be dropped from it.
                losses = nn.functional.cross_entropy(logits, y, reduction="none")
                val.update_stats(loss=losses, preds=logits, labels=y)
            stats = val.log_epoch_stats(epoch)

        if dist.get_rank() == 0:
            print(f"epoch {stats.epoch}: top-1 error {stats.top1_err:.2f}% on {stats.samples} samples")
            saved = {name: part.state_dict() for name, part in parts.items()}
            torch.save(saved | {"epochs_done": epoch + 1}, RUN / "last.pt")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5)
    dist.barrier()
    dist.destroy_process_group()
