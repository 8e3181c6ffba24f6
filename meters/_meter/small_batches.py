"""Small batches of scores on the host. NumPy's cost is in its calls, so several are scored at once."""

from collections.abc import Mapping
from operator import sub

import numpy as np

from meters._meter.series import Series
from meters.metrics._base import MeanMetric, Unscored

_ROOM = 2**17  # Scores.


class SmallBatches:
    """Their rows wait in one buffer, which is kept: fresh memory would cost more than the scoring does."""

    def __init__(self) -> None:
        self.keys: tuple[str, ...] = ()  # Whose series lack what is waiting.
        self._metric: MeanMetric | None = None
        self._preds, self._labels = np.empty((0, 0)), np.empty(0, np.int64)
        self._waiting: list[tuple[int, int, int]] = []  # Each batch's step, first row and end.

    def add(self, step: int, metric: MeanMetric, batch: Unscored, series: Mapping[str, Series]) -> None:
        keys, preds, labels = batch
        (rows, classes), (room, width) = preds.shape, self._preds.shape
        start = self._waiting[-1][2] if self._waiting else 0
        fits = classes == width and preds.dtype == self._preds.dtype
        if not (start and fits and metric is self._metric and start + rows <= room):
            self.score(series)
            if not fits:
                self._preds = np.empty((_ROOM // classes, classes), preds.dtype)
                self._labels = np.empty(len(self._preds), np.int64)
            # Looking a series up makes it, so its key keeps its place in the records.
            self._metric, self.keys, start = metric, tuple(key for key in keys if series[key]), 0
        end = start + rows
        self._preds[start:end] = preds
        self._labels[start:end] = labels
        self._waiting.append((step, start, end))

    def score(self, series: Mapping[str, Series]) -> None:
        if self._metric is None or not self._waiting:
            return
        steps, starts, ends = zip(*self._waiting, strict=True)
        every = self._metric.score(self._preds[: ends[-1]], self._labels[: ends[-1]], starts)
        keys, self.keys, self._waiting = self.keys, (), []
        for key, totals in zip(keys, every, strict=False):
            add = series[key].add
            for step, total, rows in zip(steps, totals, map(sub, ends, starts), strict=True):
                add(step, total / rows, rows)
