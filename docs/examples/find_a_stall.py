"""Why does `isnan` take a second? It is the first read, and waits for all the work queued before it."""

import torch

from meters import TrainMeter
from meters.profiling import find_syncs

meter = TrainMeter(sinks=())
losses = torch.tensor([0.5, float("nan"), 1.5, 1.0])

with find_syncs() as found:
    kept = []
    for i in range(len(losses)):
        if not torch.isnan(losses[i]):
            kept.append(losses[i])
    loss = torch.stack(kept).mean()
print(found)

# The cure: mask on the device, and let the meter count the bad samples.
with find_syncs() as found:
    good = losses.isfinite()
    loss = losses.where(good, 0).sum() / good.sum().clamp(min=1)
    meter.update_stats(loss=losses)
print(found)
print(meter.log_epoch_stats().nonfinite)
