"""Everything that one rank was fed in one epoch, as sums and counts that merge."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from math import isfinite
from typing import Any, TypeVar

import numpy as np

from meters._meter import checkpoint
from meters._meter.series import Series, finite
from meters._meter.small_batches import SmallBatches
from meters._meter.update import Chunk, Update
from meters._meter.values import is_per_sample
from meters._runtime.arrays import HostArray
from meters.metrics._base import Metric

INF = math.inf
N = TypeVar("N")
_SMALL_CHUNK = 2**15  # Bytes. Below it, an array's own overhead matters.


@dataclass(slots=True)
class Sums:
    """What adds up alike over log points and over ranks."""

    counts: dict[str, float] = field(default_factory=dict)  # `samples` is one of them.
    nonfinite: dict[str, int] = field(default_factory=dict)
    peaks: dict[str, float] = field(default_factory=dict)

    def __add__(self, other: "Sums") -> "Sums":
        peaks = self.peaks.copy()
        for key, peak in other.peaks.items():
            peaks[key] = max(peak, peaks.get(key, peak))
        return Sums(added(self.counts, other.counts), added(self.nonfinite, other.nonfinite), peaks)


class _SeriesByKey(dict[str, Series]):
    def __init__(self, window_size: int) -> None:
        self._window_size = window_size

    def __missing__(self, key: str) -> Series:
        return self.setdefault(key, Series(key, self._window_size))


class Totals:
    def __init__(self, metrics: Sequence[Metric], window_size: int) -> None:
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
        if update.chunks:
            self._keep(update.chunks)
        if self._unscored.keys and (update.totals or not update.means.keys().isdisjoint(self._unscored.keys)):
            self._unscored.score(self.series)  # A series takes its values in order.
        self.is_fed = True
        step, weight, series = update.step, update.weight * update.valid_fraction, self.series
        for key, value in update.means.items():
            if type(value) is float and weight and isfinite(value):
                series[key].add(step, value, weight)
            else:
                self._add_other(key, step, value, weight)
        for key, total, rows in update.totals:
            own = series[key]  # Even with no rows, the key is in the records.
            if rows:
                own.add(step, total / rows, rows)
        for metric, batch in update.unscored:
            self._unscored.add(step, metric, batch, series)
        counts = self.span.counts
        for key, value in update.counts.items():
            counts[key] = counts.get(key, 0) + (value if type(value) is int else self._total(key, value))
        for key, value in update.latest.items():
            self.latest[key] = value
            if not isfinite(value):
                self._count_nonfinite(key, 1)
            elif key == "grad_norm" and value > self.span.peaks.get(key, -INF):
                self.span.peaks[key] = float(value)

    def refuse(self, error: ValueError) -> None:
        """Keep the error of an update that a device held, for the next log call."""
        self.is_fed = True
        self.fault = self.fault or f"an earlier update_stats was left out: {error}"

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
        self._past, self.span = self._past + self.span, Sums(dict.fromkeys(self.span.counts, 0), {}, {})
        if "loss" in self.series:
            self.series["loss"].forget_peak()

    def dump(self) -> checkpoint.Totals:
        self.of_span()
        return checkpoint.Totals(
            fed=self.is_fed,
            series={key: series.dump() for key, series in self.series.items()},
            latest={key: finite(value) for key, value in self.latest.items()},
            kept=[[checkpoint.Column.of(column) for column in joined(chunks)] for chunks in self.kept],
            span=checkpoint.Sums(**asdict(self.span)),
            past=checkpoint.Sums(**asdict(self._past)),
            fault=self.fault,
        )

    def load(self, stored: checkpoint.Totals) -> None:
        self.is_fed, self.fault = stored.fed, stored.fault
        self.latest = {key: math.nan if value is None else value for key, value in stored.latest.items()}
        for key, series in stored.series.items():
            self.series[key].load(series)
        self.kept = [[tuple(column.array() for column in chunk)] if chunk else [] for chunk in stored.kept]
        self.span, self._past = Sums(**dict(stored.span)), Sums(**dict(stored.past))

    def _add_other(self, key: str, step: int, value: Any, weight: float) -> None:
        series = self.series[key]
        if is_per_sample(value):
            if len(good := self._finite_samples(key, value)):
                series.add(step, float(good.sum(dtype=np.float64)) / len(good), len(good))
        elif weight and isfinite(value):
            series.add(step, float(value), weight)
        elif weight:
            self._count_nonfinite(key, 1)

    def _keep(self, chunks: dict[int, Chunk]) -> None:
        for index, chunk in chunks.items():
            check_same_width(self._metrics[index], [*self.kept[index][:1], chunk])
        for index, chunk in chunks.items():
            kept = self.kept[index]
            kept.append(chunk)
            # Small chunks of a like size are joined, so each row is copied only a few times.
            while len(kept) > 1 and _bytes(kept[-2]) <= min(2 * _bytes(kept[-1]), _SMALL_CHUNK):
                kept[-2:] = [joined(kept[-2:])]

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
    total: dict[str, Any] = first.copy()
    for key, value in second.items():
        total[key] = total.get(key, 0) + value
    return total


def joined(chunks: Sequence[Chunk]) -> Chunk:
    return tuple(map(np.concatenate, zip(*chunks, strict=True)))


def check_same_width(metric: Metric, chunks: Sequence[Chunk]) -> None:
    for chunk in chunks[1:]:
        for column, first in zip(chunk, chunks[0], strict=True):
            if column.shape[1:] != first.shape[1:]:
                raise ValueError(
                    f"{type(metric).__name__} was given preds with rows of shape {column.shape[1:]}, "
                    f"after {first.shape[1:]} in the same epoch"
                )


def _bytes(chunk: Chunk) -> int:
    return sum(column.nbytes for column in chunk)
