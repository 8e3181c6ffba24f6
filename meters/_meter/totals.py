"""Everything that one rank was fed in one epoch, as sums and counts that merge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite
from typing import Any, TypeVar

import numpy as np

from meters._meter import checkpoint
from meters._meter.series import Series, finite
from meters._meter.small_batches import SmallBatches
from meters._meter.states import (
    MetricSums,
    add_sums,
    added_sums,
    check_same_layout,
    check_same_width,
    joined,
    keep,
    layout,
)
from meters._meter.update import Update
from meters._meter.values import is_per_sample
from meters._runtime.arrays import HostArray
from meters.metrics._base import Chunk, Spec, State

INF = math.inf
N = TypeVar("N")


@dataclass(slots=True)
class Sums:
    """What adds up alike over log points and over ranks."""

    counts: dict[str, float] = field(default_factory=dict)  # `samples` is one of them.
    nonfinite: dict[str, int] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)
    metrics: MetricSums = field(default_factory=dict)

    def __add__(self, other: "Sums") -> "Sums":
        peaks = self.peaks.copy()
        for key, peak in other.peaks.items():
            if peak > peaks.get(key, -INF):
                peaks[key] = peak
        metrics = added_sums(self.metrics, other.metrics) if other.metrics else self.metrics
        return Sums(added(self.counts, other.counts), added(self.nonfinite, other.nonfinite), peaks, metrics)

    def dump(self) -> checkpoint.Sums:
        metrics = [
            (index, {name: checkpoint.Column.of(np.asarray(value)) for name, value in sums.items()})
            for index, sums in self.metrics.items()
        ]
        return checkpoint.Sums(
            counts=self.counts, nonfinite=self.nonfinite, peaks=self.peaks, metrics=metrics
        )

    @classmethod
    def load(cls, stored: checkpoint.Sums) -> "Sums":
        metrics = {
            index: {name: each.array() for name, each in sums.items()} for index, sums in stored.metrics
        }
        return cls(stored.counts, stored.nonfinite, stored.peaks, metrics)


class _SeriesByKey(dict[str, Series]):
    def __init__(self, window_size: int) -> None:
        self._window_size = window_size

    def __missing__(self, key: str) -> Series:
        return self.setdefault(key, Series(key, self._window_size))


class Totals:
    def __init__(self, metrics: Sequence[Spec], window_size: int) -> None:
        self._metrics, self._window_size = metrics, window_size
        self.reset()

    def reset(self) -> None:
        self.is_fed = False
        self.series = _SeriesByKey(self._window_size)
        self._unscored = SmallBatches()
        self.latest: dict[str, float] = {}
        self.kept: list[list[Chunk]] = [[] for _ in self._metrics]
        self.span, self._past = Sums(), Sums()  # Since the last log point, and the epoch before it.
        self.fault: str | None = None  # Bad input that showed only when it came back from a device.

    def add(self, update: Update) -> None:
        """Add an update that is on the host. If it raises, nothing has changed."""
        if update.states:
            self._add_states(update.states)
        if self._unscored.keys and (update.totals or not update.means.keys().isdisjoint(self._unscored.keys)):
            self._unscored.score(self.series)  # A series takes its values in order.
        self.is_fed = True
        step, weight, series = update.step, update.weight * update.valid_fraction, self.series
        for key, value in update.means.items():
            if type(value) is float and weight and isfinite(value):
                series[key].add(step, value, weight)
            else:
                self._add_other(update, key, weight)
        if update.totals or update.unscored or update.loss_parts:
            self._add_scores(update)
        counts = self.span.counts
        for key, value in update.counts.items():
            counts[key] = counts.get(key, 0) + (value if type(value) is int else self._total(key, value))
        if latest := update.latest:
            self.latest |= latest
            if not isfinite(sum(latest.values())):
                for key, value in latest.items():
                    self._count_nonfinite(key, int(not isfinite(value)))
            if "grad_norm" in latest and self.span.peaks.get("grad_norm", -INF) < latest["grad_norm"] < INF:
                self.span.peaks["grad_norm"] = float(latest["grad_norm"])

    def refuse(self, fault: str) -> None:
        """Keep an error that can't be raised now, for a log call."""
        self.is_fed, self.fault = True, self.fault or fault

    def take_fault(self) -> str | None:
        fault, self.fault = self.fault, None
        return fault

    def of_span(self) -> Sums:
        """This also brings `series` up to date."""
        if self._unscored.keys:
            self._unscored.score(self.series)
        if "loss" in self.series and isfinite(peak := self.series["loss"].peak()):
            self.span.peaks["loss"] = peak
        return self.span

    def of_epoch(self) -> Sums:
        return self._past + self.of_span()

    def close_span(self) -> None:
        """After `of_span`."""
        metrics: MetricSums = {index: {} for index in self.span.metrics} if self.span.metrics else {}
        self._past, self.span = (
            self._past + self.span,
            Sums(dict.fromkeys(self.span.counts, 0), {}, {}, metrics),
        )
        if "loss" in self.series:
            self.series["loss"].forget_peak()

    def dump(self) -> checkpoint.Totals:
        self.of_span()
        return checkpoint.Totals(
            fed=self.is_fed,
            series={key: series.dump() for key, series in self.series.items()},
            latest={key: finite(value) for key, value in self.latest.items()},
            kept=[[checkpoint.Column.of(column) for column in joined(chunks)] for chunks in self.kept],
            span=self.span.dump(),
            past=self._past.dump(),
            fault=self.fault,
        )

    def load(self, stored: checkpoint.Totals) -> None:
        self.is_fed, self.fault = stored.fed, stored.fault
        self.latest = {key: math.nan if value is None else value for key, value in stored.latest.items()}
        for key, series in stored.series.items():
            self.series[key].load(series)
        self.kept = [[tuple(column.array() for column in chunk)] if chunk else [] for chunk in stored.kept]
        self.span, self._past = Sums.load(stored.span), Sums.load(stored.past)

    def _add_scores(self, update: Update) -> None:
        for key, total, rows in update.totals:
            series = self.series[key]  # Even with no rows, the key is in the records.
            if rows:
                series.add(update.step, total / rows, rows)
        for metric, batch in update.unscored:
            self._unscored.add(update.step, metric, batch, self.series)
        for left_out in update.loss_parts:
            self._count_nonfinite("loss", left_out)

    def _add_other(self, update: Update, key: str, weight: float) -> None:
        series, step, value = self.series[key], update.step, update.means[key]
        if is_per_sample(value) and update.sample_weights and key in update.sample_weights:
            weights = update.sample_weights[key] * ~np.ma.getmaskarray(value)
            value, weights = np.ma.getdata(value)[weights > 0], weights[weights > 0]
            weights = weights[np.isfinite(value)]
            if len(good := self._finite_samples(key, value)):
                series.add(step, float(good @ weights / weights.sum()), float(weights.sum()))
        elif is_per_sample(value):
            if len(good := self._finite_samples(key, value)):
                series.add(step, float(good.sum(dtype=np.float64)) / len(good), len(good))
        elif weight and isfinite(value):
            series.add(step, float(value), weight)
        elif weight:
            self._count_nonfinite(key, 1)

    def _add_states(self, states: dict[int, State | None]) -> None:
        for index, state in states.items():
            if state and state.sums:
                earlier = self.span.metrics.get(index) or self._past.metrics.get(index, {})
                check_same_layout(
                    self._metrics[index], map(layout, (earlier, state.sums)), "earlier in the epoch"
                )
            if state and state.chunk:
                check_same_width(self._metrics[index], [*self.kept[index][:1], state.chunk])
        for index, state in states.items():
            sums = self.span.metrics.setdefault(index, {})
            if state is None:
                for key in self._metrics[index].keys:
                    self._count_nonfinite(key, 1)
                continue
            add_sums(sums, state.sums)
            if state.chunk:
                keep(self.kept[index], state.chunk)

    def _total(self, key: str, count: Any) -> Any:
        if isinstance(count, np.ndarray):
            good = self._finite_samples(key, count)
            count = good.sum(dtype=np.float64 if good.dtype.kind == "f" else np.int64).item()
        if isfinite(count):
            return count
        self._count_nonfinite(key, 1)
        return 0

    def _finite_samples(self, key: str, values: HostArray) -> HostArray:
        values = np.ma.compressed(values) if type(values) is not np.ndarray else values
        good: HostArray = values[np.isfinite(values)]
        self._count_nonfinite(key, len(values) - len(good))
        return good

    def _count_nonfinite(self, key: str, count: int) -> None:
        if count:
            self.span.nonfinite[key] = self.span.nonfinite.get(key, 0) + count


def added(first: dict[str, N], second: dict[str, N]) -> dict[str, N]:
    """Neither is changed, and the result may be `first` itself."""
    if not second:
        return first
    total: dict[str, Any] = first.copy()
    for key, value in second.items():
        total[key] = total.get(key, 0) + value
    return total
