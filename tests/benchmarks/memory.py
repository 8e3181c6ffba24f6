"""Resident memory after 1,000,000 updates, over that after 100,000."""

import gc
import os
from multiprocessing import get_context

import psutil
import torch

from meters import TrainMeter
from tests.benchmarks.rounds import met


def resident(tensors, logs):
    torch.set_num_threads(1)
    meter = TrainMeter(sinks=os.devnull)
    given = {"loss": 1.5, "lr": 0.1, "mb_size": 4}
    if tensors:
        given = {"loss": torch.ones(()), "preds": torch.randn(4, 10), "labels": torch.arange(4)}
    sizes = []
    for step in range(1_000_000):
        meter.update_stats(**given)
        if logs:
            meter.log_iter_stats(0, step)
        if step + 1 in (100_000, 1_000_000):
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss)
    return sizes


def main():
    # A fresh process each, so that memory freed by other work can't hide growth.
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for tensors, logs in ((False, True), (False, False), (True, True), (True, False)):
            early, late = pool.apply(resident, (tensors, logs))
            work = f"{'tensors' if tensors else 'numbers'}, {'with' if logs else 'without'} log_iter_stats"
            print(
                f"  {work:<34}{late / early:.4f}x ({(late - early) / 1024:+.0f} KiB)"
                f"  target under 1 MiB: {met(late - early < 2**20)}"
            )
