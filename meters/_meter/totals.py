"""Everything that one rank was fed in one epoch, as sums and counts that merge."""

import math
from collections.abc import Sequence

import numpy as np

from meters._errors import warn
from meters._meter.series import Series, finite
from meters._meter.update import Update, checked_weight
from meters._meter.values import Value, fetched, in_range
from meters._runtime.arrays import HostArray, fetch
from meters.metrics import TopK
from meters.metrics._base import KeptMetric, MeanMetric, Metric

BACKLOG_LIMIT = 256  # Updates that may wait on a device.
INF = math.inf

Chunk = tuple[HostArray, ...]


class Totals:
    def __init__(self, metrics: Sequence[Metric], window_size: int, warned: set[str]) -> None:
        self._metrics = metrics
        self._window_size = window_size
        self._warned = warned  # The keys that have had their warning, in this epoch or an earlier one.
        self.only_top_k = metrics[0] if len(metrics) == 1 and isinstance(metrics[0], TopK) else None
        self.fed = False
        self.series: dict[str, Series] = {}
        self.latest: dict[str, float | None] = {}
        self.counts: dict[str, float] = {}  # `samples` is one of them.
        self.nonfinite: dict[str, int] = {}
        self.span_peak = self.epoch_peak = -INF  # Of grad_norm: since the last log point, and before it.
        self.kept: list[list[Chunk]] = [[] for _ in metrics]
        self.backlog: list[Update] = []
        self.fault: str | None = None  # Bad input that showed only when the backlog was drained.

    def add(self, update: Update) -> None:
        """Add an update now, or queue it if it, or an earlier one, is still on a device."""
        if not any(update.pending()):
            if not self.backlog:
                return self._apply(update)
            self._digest(update)  # What can be refused at its own call is.
        else:
            self._check_values(update)
        if len(self.backlog) >= BACKLOG_LIMIT:
            self.drain()
        self.backlog.append(update)
        self.fed = True

    def add_sums(self, sums: list[tuple[str, float, int]]) -> None:
        for key, total, rows in sums:
            series = self.series.get(key) or self.series_of(key)
            if rows:
                series.add(total / rows, float(rows))

    def end_iteration(self) -> None:
        if self.backlog:
            self.backlog[-1].iterations_ended += 1
        else:
            for series in self.series.values():
                series.end_iteration()

    def drain(self) -> None:
        """Bring the backlog to the host and add it. This waits for the device."""
        places = [place for update in self.backlog for place in update.pending()]
        for (holder, key), array in zip(places, fetch([holder[key] for holder, key in places]), strict=True):
            holder[key] = fetched(array)
        while self.backlog:
            update = self.backlog.pop(0)
            try:
                self._apply(update)
            except ValueError as error:
                self.fault = self.fault or f"an earlier update_stats was left out: {error}"
            finally:
                for series in self.series.values():
                    for _ in range(update.iterations_ended):
                        series.end_iteration()

    def series_of(self, key: str) -> Series:
        if key not in self.series:
            self.series[key] = Series(key, self._window_size)
        return self.series[key]

    def _check_values(self, update: Update) -> None:
        """Check the values that are on the host."""
        if type(update.weights[0]) in (int, float, bool):
            checked_weight(update)
        for key, value in update.means.items():
            if key != "loss" and isinstance(value, float | int | np.ndarray):
                update.means[key] = in_range(key, value)

    def _digest(self, update: Update) -> tuple[list[tuple[str, float, int]], dict[int, Chunk]]:
        """Everything that can raise, before anything changes."""
        self._check_values(update)
        sums, chunks = [], {}
        for index, measured in enumerate(update.measured):
            metric = self._metrics[index]
            if isinstance(metric, MeanMetric):
                sums += metric.digest(measured)
            elif isinstance(metric, KeptMetric) and (chunk := metric.digest(measured)):
                check_same_width(metric, [*self.kept[index][:1], chunk])
                chunks[index] = chunk
        return sums, chunks

    def _apply(self, update: Update) -> None:
        sums, chunks = self._digest(update)
        weight = checked_weight(update)
        self.fed = True
        for key, value in update.means.items():
            series = self.series_of(key)
            if type(value) is np.ndarray:
                if len(good := self._finite_samples(key, value)):
                    series.add(min(float(good.sum(dtype=np.float64)) / len(good), series.ceiling), len(good))
            elif weight and self._is_finite(key, value):
                series.add(float(value), weight)
        self.add_sums(sums)
        for index, chunk in chunks.items():
            self.kept[index].append(chunk)
        for key, value in update.counts.items():
            if type(value) is np.ndarray:
                good = self._finite_samples(key, value)
                value = good.sum(dtype=np.float64 if good.dtype.kind == "f" else np.int64).item()
            self.counts[key] = self.counts.get(key, 0) + (value if self._is_finite(key, value) else 0)
        for key, value in update.latest.items():
            self.latest[key] = finite(float(value))
            if self._is_finite(key, value) and key == "grad_norm":
                self.span_peak = max(self.span_peak, float(value))
        if self.nonfinite and not self._warned.issuperset(self.nonfinite):
            warn_nonfinite(self.nonfinite, self._warned)

    def _is_finite(self, key: str, value: Value) -> bool:
        if -INF < value < INF:
            return True
        self.nonfinite[key] = self.nonfinite.get(key, 0) + 1
        return False

    def _finite_samples(self, key: str, values: HostArray) -> HostArray:
        good: HostArray = values[np.isfinite(values)]
        if len(good) < len(values):
            self.nonfinite[key] = self.nonfinite.get(key, 0) + len(values) - len(good)
        return good


def warn_nonfinite(nonfinite: dict[str, int], warned: set[str]) -> None:
    for key in nonfinite:
        if key not in warned:
            warned.add(key)
            warn(
                f"{key} was NaN or infinite. Such values are left out, and counted in the records' nonfinite"
            )


def check_same_width(metric: Metric, chunks: Sequence[Chunk]) -> None:
    for chunk in chunks[1:]:
        for column, first in zip(chunk, chunks[0], strict=True):
            if column.shape[1:] != first.shape[1:]:
                raise ValueError(
                    f"{type(metric).__name__} was given preds with rows of shape {column.shape[1:]}, "
                    f"after {first.shape[1:]} in the same epoch"
                )
