"""Is it the loader? Time it alone, and compare a period with `log_period` steps of training."""

import time

import torch
from torch.utils.data import DataLoader, Dataset

from meters.profiling import benchmark_loader


class SlowDisk(Dataset):
    def __len__(self) -> int:
        return 160

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(0.002)
        return torch.zeros(3, 8, 8)


if __name__ == "__main__":
    for workers in (0, 2):
        loader = DataLoader(SlowDisk(), batch_size=4, num_workers=workers)
        print(f"{workers} workers", benchmark_loader(loader, epochs=2, sinks=()), "", sep="\n")
