"""A whole metered step: track, update_stats and a file sink, with log_period=10."""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from tests.benchmarks import peers
from tests.benchmarks.rounds import alternate, show

SIDES = {
    "meters": peers.with_meters,
    "baseline": peers.with_recipe,
    "TorchMetrics": peers.with_torchmetrics,
    "MMEngine": peers.with_mmengine,
    "one preds.sum()": lambda batches, path: [preds.sum() for _, preds, _ in batches],
}


def logits(rows, classes, dtype, steps, distinct, device="cpu"):
    """Seeded scores with about 25% top-1 error: a label's score is its best rival's, plus noise."""
    generator = torch.Generator().manual_seed(0)
    batches = []
    for _ in range(distinct):
        preds = torch.randn(rows, classes, generator=generator)
        labels = torch.randint(classes, (rows,), generator=generator)
        preds[torch.arange(rows), labels] = preds.amax(1) + 1.5 * (
            torch.randn(rows, generator=generator) + 0.674
        )
        loss = torch.rand((), generator=generator)
        batches.append((loss.to(device), preds.to(device, dtype), labels.to(device)))
    return [batches[step % distinct] for step in range(steps)]


def numbers(steps):
    values = np.random.default_rng(0).random((steps, 3)) * (5, 100, 50)
    return [(*row, peers.BATCH) for row in values.tolist()]


def compare(work, batches, targets, tolerance=1e-4):
    with TemporaryDirectory() as folder:
        paths = {name: Path(folder, name) for name in ("meters", *targets)}
        seconds = alternate({name: partial(SIDES[name], batches, path) for name, path in paths.items()})
        written = {name: read(path) for name, path in paths.items() if name != "one preds.sum()"}
    for name, values in written.items():
        np.testing.assert_allclose(values[:, 0], written["meters"][:, 0], atol=1e-4, err_msg=name)
        np.testing.assert_allclose(values, written["meters"], atol=tolerance, err_msg=name)
    show(f"{work}, {written['meters'][:, 1].mean():.0f}% top-1 error", seconds, targets, per=len(batches))


def read(path):
    records = map(json.loads, path.read_text().splitlines())
    return np.array([[record[key] for key in ("loss", "top1_err", "top5_err")] for record in records])


def main():
    compare("plain numbers", numbers(5000), {"baseline": 1.7, "MMEngine": 5})
    compare("32 x 400", logits(32, 400, torch.float32, 500, 20), {"baseline": 2, "TorchMetrics": 10})
    compare("256 x 1,000", logits(256, 1000, torch.float32, 200, 10), {"baseline": 2.5})
    # torch.topk orders equal scores arbitrarily, and bfloat16 has many: allow two rows of 256.
    compare("256 x 1,000 bfloat16", logits(256, 1000, torch.bfloat16, 200, 10), {"baseline": 2}, 200 / 256)
    compare(
        "1,024 x 21,841", logits(1024, 21841, torch.float32, 10, 2), {"baseline": 2, "one preds.sum()": None}
    )
    if torch.cuda.is_available():
        for rows, classes in ((32, 400), (256, 1000), (1024, 21841)):
            batches = logits(rows, classes, torch.float32, 200, 2, "cuda")
            compare(f"{rows} x {classes} on {torch.cuda.get_device_name()}", batches, {"baseline": None})
