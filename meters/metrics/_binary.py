"""Accuracy, precision, recall, F1 and AUC of a binary classifier."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from meters._runtime.arrays import Array, HostArray, to_numpy_if_on_host
from meters.metrics._average_precision import as_floats, check_targets, split_targets
from meters.metrics._base import (
    Contribution,
    KeptRows,
    MetricInputs,
    Scorer,
    checked_fraction,
    keep_rows,
)
from meters.metrics._classes import without_channel


@dataclass(frozen=True)
class Binary(Scorer):
    """Accuracy, precision, recall, F1, AUC and the four counts, from a score or two for each label.

    A sample is positive when its probability is at or above `threshold`. With `logits`, the scores are
    logits, and `threshold` is still a probability.
    """

    threshold: float = 0.5
    logits: bool = False

    keys = ("binary_acc", "precision", "recall", "f1", "auc", "tp", "fp", "tn", "fn")
    bests = ("max_f1", "max_binary_acc", "max_precision", "max_recall", "max_auc")
    epoch_only = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "threshold", checked_fraction("threshold", self.threshold))

    @property
    def identity(self) -> str:
        return f"Binary(threshold={self.threshold}, logits={bool(self.logits)})"

    def measure(self, batch: MetricInputs) -> Sequence[Array]:
        preds, labels = batch.preds_and_labels(self)
        shape, label_shape = tuple(preds.shape), tuple(labels.shape)
        # Either may have a channel axis of size 1 that the other lacks.
        label_shapes = label_shape, without_channel(label_shape)
        if shape and (shape in label_shapes or without_channel(shape) in label_shapes):
            scores = preds.reshape(-1, 1)
        elif label_shape and shape in ((*each, 2) for each in label_shapes):
            scores = preds.reshape(-1, 2)
        elif label_shape and shape in ((each[0], 2, *each[1:]) for each in label_shapes):
            scores = preds.swapaxes(0, 1).reshape(2, -1).T
        else:
            raise ValueError(
                f"labels has shape {label_shape} and preds {shape}; pass preds in the shape of labels, "
                "or with two scores for each label, along axis 1 or the last"
            )
        return to_numpy_if_on_host(scores), *split_targets(labels.reshape(-1))

    def contribution(self, measured: Sequence[Array]) -> Contribution:
        scores, positive, invalid_labels = measured
        check_targets(invalid_labels)
        scores = as_floats(scores)
        if not self.logits and len(bad := scores[(scores < 0) | (scores > 1)]):
            raise ValueError(
                f"preds holds {bad[0]:g}, which is not a probability; for logits, use Binary(logits=True)"
            )
        if scores.shape[1] == 1:
            return keep_rows(scores[:, 0], positive)
        # Logits are kept as they are: a sigmoid would round large ones into ties.
        with np.errstate(invalid="ignore"):
            if self.logits:
                return keep_rows(scores[:, 1].astype(np.float64) - scores[:, 0], positive)
            return keep_rows(np.where(np.isnan(scores[:, 0]), scores[:, 0], scores[:, 1]), positive)

    def results(self, sums: Mapping[str, HostArray], rows: KeptRows) -> Mapping[str, float | None]:
        scores, positive = rows
        positives, negatives = scores[positive], np.sort(scores[~positive])
        threshold = self._score_threshold()
        # A NaN fails both comparisons, so it is wrong whatever its label.
        tp, tn = int((positives >= threshold).sum()), int((negatives < threshold).sum())
        fn, fp = len(positives) - tp, len(negatives) - tn
        # AUC is the fraction of (positive, negative) pairs that are in the right order. A tie counts half.
        not_nan = positives[~np.isnan(positives)]
        below = negatives.searchsorted(not_nan, "left").sum()
        at_or_below = negatives.searchsorted(not_nan, "right").sum()
        ordered_pairs = (below + at_or_below) / 2
        return {
            "binary_acc": _ratio(100 * (tp + tn), len(scores)),
            "precision": _ratio(tp, tp + fp),
            "recall": _ratio(tp, tp + fn),
            "f1": _ratio(2 * tp, 2 * tp + fp + fn),
            "auc": _ratio(float(ordered_pairs), len(positives) * len(negatives)),
            **{"tp": tp, "fp": fp, "tn": tn, "fn": fn},
        }

    def _score_threshold(self) -> float:
        """`threshold` on the scale of the scores: as a logit, if they are logits."""
        if not self.logits:
            return self.threshold
        if self.threshold in (0, 1):
            return math.inf if self.threshold else -math.inf
        return math.log(self.threshold / (1 - self.threshold))


def _ratio(numerator: float, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
