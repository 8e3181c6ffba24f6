"""An epoch of the metrics that keep predictions: the updates, in batches, and the result."""

from statistics import median

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from torchmetrics.classification import MultilabelAveragePrecision

from meters import ValMeter
from meters.metrics import FrameMAP, MeanAP
from tests.benchmarks.rounds import alternate, duration, show


def mean_ap():
    torch.manual_seed(0)
    labels = (torch.rand(20_000, 527) < 0.01).long()
    preds = torch.sigmoid(torch.randn(labels.shape) + 2 * labels)
    batches, results = list(zip(preds.split(256), labels.split(256), strict=True)), {}

    def with_meters():
        meter = ValMeter(metrics=MeanAP(), sinks=())
        for scores, targets in batches:
            meter.update_stats(preds=scores, labels=targets)
        results["meters"] = meter.log_epoch_stats().map

    def with_scikit_learn():
        scores, targets = (torch.cat(parts).numpy() for parts in zip(*batches, strict=True))
        results["scikit-learn"] = average_precision_score(targets, scores)

    def with_torchmetrics():
        metric = MultilabelAveragePrecision(527, validate_args=False)
        for batch in batches:
            metric.update(*batch)
        results["TorchMetrics"] = metric.compute().item()

    seconds = alternate(
        {"meters": with_meters, "scikit-learn": with_scikit_learn, "TorchMetrics": with_torchmetrics}, 5
    )
    np.testing.assert_allclose(list(results.values()), results["meters"], atol=1e-5)
    show("MeanAP, 20,000 x 527", seconds, {"scikit-learn": 10, "TorchMetrics": 10})


def frame_map():
    """Two people a frame, with three actions each."""
    random = np.random.default_rng(0)
    frames = np.arange(100_000) // 2
    boxes = random.random((100_000, 4)) * 0.4 + [0, 0, 0.6, 0.6]
    labels = (random.integers(20, size=(100_000, 1)) + np.array([0, 20, 40])).tolist()
    truth = [
        (f, box, label)
        for f, box, own in zip(frames.tolist(), boxes.tolist(), labels, strict=True)
        for label in own
    ]
    scores = random.random((100_000, 60), np.float32)
    np.put_along_axis(scores, np.array(labels), 0.5 + scores[:, :3], 1)
    found, spec = boxes + random.normal(0, 0.03, boxes.shape), FrameMAP(truth)

    def epoch():
        meter = ValMeter(metrics=spec, sinks=())
        for rows in np.split(np.arange(100_000), 1000):
            meter.update_stats(preds={"boxes": found[rows], "scores": scores[rows]}, ids=frames[rows])
        assert 0.3 < meter.log_epoch_stats().map < 1

    seconds = alternate(
        {
            "meters": epoch,
            "one argsort of the scores": lambda: np.argsort(scores, 0),
            "spec": lambda: FrameMAP(truth),
        },
        3,
    )
    show("FrameMAP, 50,000 frames, 100,000 boxes, 60 classes", seconds, {"one argsort of the scores": None})
    print(f"    reading the {len(truth):,} true boxes, once: {duration(median(seconds['spec']))}")


def main():
    mean_ap()
    frame_map()
