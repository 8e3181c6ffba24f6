"""A whole epoch of each metric: the updates, in batches, and the result."""

import tracemalloc
from statistics import median

import numpy as np
import torch
import torchmetrics
from sklearn.metrics import average_precision_score
from torchmetrics import classification
from torchmetrics.classification import MultilabelAveragePrecision

from meters import ValMeter
from meters.metrics import FrameMAP, MeanAP, PerClass, Regression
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


def beside_a_collection(work, metric, make_members, batches, rounds):
    """The collection groups members that share their states, and checks no argument."""
    results = {}

    def with_meters():
        meter = ValMeter(metrics=metric, sinks=())
        for preds, labels in meter.track(batches):
            meter.update_stats(preds=preds, labels=labels)
        results["meters"] = meter.log_epoch_stats().to_dict()

    def with_torchmetrics():
        collection = torchmetrics.MetricCollection(make_members())
        for batch in batches:
            collection.update(*batch)
        results["TorchMetrics"] = {key: value.tolist() for key, value in collection.compute().items()}

    seconds = alternate({"meters": with_meters, "TorchMetrics": with_torchmetrics}, rounds)
    ours = results["meters"] | {"balanced_acc": results["meters"].get("balanced_acc", 0) / 100}
    for key, theirs in results["TorchMetrics"].items():
        own = [ours[f"{key}/{index}"] for index in range(len(theirs))] if type(theirs) is list else ours[key]
        np.testing.assert_allclose(own, theirs, atol=1e-4, err_msg=key)
    show(work, seconds, {"TorchMetrics": 3})


def per_class(shape, count, rounds):
    torch.manual_seed(0)
    classes, batches = shape[1], []
    for _ in range(min(count, 20)):
        labels = torch.randperm(10**6)[: np.prod(shape) // classes].reshape(shape[0], *shape[2:]) % classes
        batches.append((torch.randn(shape).scatter_add_(1, labels[:, None], torch.full(shape, 3.0)), labels))
    labels = torch.arange(np.prod(shape) // classes * 4).reshape(4, shape[0], *shape[2:]) % classes
    batches = [
        *(batches * count)[: count - 4],
        *((batches[0][0], each) for each in labels),
    ]  # Every class occurs.

    def members():
        kinds = {"f1": "F1Score", "iou": "JaccardIndex", "precision": "Precision", "recall": "Recall"}
        means = {"macro_f1": "F1Score", "miou": "JaccardIndex", "balanced_acc": "Recall"}
        return {
            key: getattr(classification, f"Multiclass{kind}")(classes, average=average, validate_args=False)
            for average, group in ((None, kinds), ("macro", means))
            for key, kind in group.items()
        }

    beside_a_collection(f"PerClass, {count} batches of {shape}", PerClass(classes), members, batches, rounds)


def regression():
    torch.manual_seed(0)
    labels = torch.randn(500, 256)
    batches = list(zip(labels + 0.3 * torch.randn(500, 256), labels, strict=True))

    def members():
        rmse = torchmetrics.MeanSquaredError(squared=False)
        return {"rmse": rmse, "mae": torchmetrics.MeanAbsoluteError(), "r2": torchmetrics.R2Score()}

    beside_a_collection("Regression, 500 batches of 256", Regression(), members, batches, 15)


def per_class_memory():
    def held(classes, batches):
        meter, labels = ValMeter(metrics=PerClass(classes), sinks=()), np.arange(256)
        tracemalloc.start()
        for _ in meter.track(range(batches)):
            meter.update_stats(preds=labels, labels=labels)
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size

    base = held(1000, 105)
    print(
        f"  PerClass holds {base / 1024:.0f} KiB for 1,000 classes; {held(1000, 1005) / base:.2f}x "
        f"after ten times the samples, and {held(10_000, 105) / base:.1f}x for ten times the classes"
    )


def main():
    per_class((8, 19, 256, 256), 8, 3)
    per_class((256, 1000), 200, 5)
    regression()
    per_class_memory()
    mean_ap()
    frame_map()
