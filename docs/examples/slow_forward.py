"""The forward pass is slow. A section shows that it is, and `observe` shows which module, on what input."""

import torch
from torch import nn

from meters import TrainMeter
from meters.profiling import observe


class RowByRow(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.stack([row / row.norm() for row in x])


class Widen(nn.Module):
    """Changes its input in place, so a shape that is read afterwards would be wrong."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.unsqueeze_(1)


model = nn.Sequential()
for name, module in {"embed": nn.Linear(16, 32), "norm": RowByRow(), "widen": Widen()}.items():
    model.add_module(name, module)

meter = TrainMeter(sinks=())
for x in meter.track(torch.randn(10, 512, 16)):
    with meter.section("forward"):
        loss = model(x).mean()
    with meter.section("backward"):
        loss.backward()
record = meter.log_epoch_stats()
print(f"forward takes {record['dt_forward'] / record.dt:.0%} of a step\n")

with observe(model) as seen:
    for _ in range(10):
        model(x)
print(seen)
