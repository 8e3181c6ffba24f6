"""What a plot shows, as numbers. Matplotlib and the report both draw these."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from meters._display import display_text
from meters._health.finding import is_loss
from meters.logs._analysis.best import val_sets
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.x_axis import XAxis
from meters.logs._table.table import Column, Floats, Table
from meters.schemas._patterns import is_percent
from meters.schemas._records import is_measurement

_UNITS = {"eta": "s", "dt": "s", "time_diff": "s", "elapsed": "s"}
_UNITS |= dict.fromkeys(
    ("gpu_mem", "gpu_reserved", "gpu_total", "ram_used", "ram_total", "ram_process"), "GiB"
)
_UNITS |= {"gpu_util": "%", "gpu_power": "W", "balanced_acc": "%"}
_GAP = 10  # A line breaks where points are this many times the median distance apart.
_MAX_VAL_SETS = 12
_MAX_VALUE = 1e150  # Beyond it, the arithmetic of an axis overflows.


class Curve(NamedTuple):
    x: Floats
    y: Floats
    segment: Column  # Points are joined only within a segment. A restart or a gap starts a new one.

    def with_gaps(self) -> tuple[Floats, Floats]:
        """x and y with a NaN between segments, where plotting libraries break the line."""
        breaks = np.flatnonzero(np.diff(self.segment)) + 1
        return np.insert(self.x, breaks, np.nan), np.insert(self.y, breaks, np.nan)

    def smoothed(self, points: int | None) -> "Curve":
        """A centred moving average, by default over 1/25 of the points. It narrows at a segment's start."""
        radius = max(len(self.y) // 50, int(len(self.y) >= 20)) if points is None else points // 2
        if not radius:
            return self
        # An outlier would lift the whole window.
        values, index = np.clip(self.y, *inlier_range([self.y])), np.arange(len(self.y))
        low = index - np.minimum(radius, index - self.segment.searchsorted(self.segment))
        high = np.minimum(2 * index - low + 1, self.segment.searchsorted(self.segment, "right"))
        sums = np.append(0, np.cumsum(values))
        return self._replace(y=(sums[high] - sums[low]) / (high - low))

    def downsampled(self, max_points: int) -> "Curve":
        """Keep the lowest and the highest point of each bucket, so that spikes stay visible."""
        if len(self.y) <= max_points:
            return self
        size = -(2 * len(self.y) // -max_points)
        buckets = np.pad(self.y, (0, -len(self.y) % size), "edge").reshape(-1, size)
        starts = np.arange(len(buckets)) * size
        rows = np.unique([0, len(self.y) - 1, *(starts + buckets.argmin(1)), *(starts + buckets.argmax(1))])
        return Curve(self.x[rows], self.y[rows], self.segment[rows])


class Curves:
    """The curves of one file, without the rows that a resume has superseded."""

    def __init__(self, file: Contents) -> None:
        self.axis, self._restarts = XAxis(file), file.restarts
        val = self.axis.val
        self.bests = file.bests[:_MAX_VAL_SETS]
        self.val_name = val.kinds[0].partition("_")[0] if len(val) else "val"

    def has(self, key: str) -> bool:
        return any(key in table and not np.isnan(table.numbers(key)).all() for table in self.axis.tables)

    def train(self, key: str, unit: str) -> Curve:
        table = self._train_table(key)
        return self._curve(table, table.numbers(key), self.axis.of(table, unit), np.arange(len(table)))

    def val(self, key: str, unit: str) -> Iterator[tuple[str | None, Curve]]:
        """A curve for each val set."""
        table = self.axis.val
        x, y = self.axis.of(table, unit), table.numbers(key)
        sets = limited_val_sets(table, ~np.isnan(y), _MAX_VAL_SETS)
        return ((name, self._curve(table, y, x, rows)) for name, rows in sets)

    def best_points(self, key: str, unit: str) -> Iterator[tuple[str | None, str, float, float]]:
        """Each val set's best pass: its name, the key that decided, and the x and y of `key` there."""
        x, y = self.axis.of(self.axis.val, unit), self.axis.val.numbers(key)
        return (
            (best.name, best.key, x[best.row], y[best.row])
            for best in self.bests
            if abs(y[best.row]) < _MAX_VALUE
        )

    def nans(self, key: str, unit: str) -> Floats:
        found = [
            self.axis.of(table, unit)[
                is_nonfinite(table, key, table.numbers(key)) & ~self._restarts.superseded[table.order]
            ]
            for table in (self._train_table(key), self.axis.val)
        ]
        x: Floats = np.unique(np.concatenate(found))
        return x[:: len(x) // 500 + 1]

    def restarts(self, unit: str) -> Floats:
        table = self.axis.iterations or self.axis.epochs
        rows = np.flatnonzero(np.diff(self._restarts.attempt[table.order])) + 1
        return np.unique(self.axis.of(table, unit)[rows])

    def _train_table(self, key: str) -> Table:
        return self.axis.iterations if key in self.axis.iterations else self.axis.epochs

    def _curve(self, table: Table, y: Floats, x: Floats, rows: Column) -> Curve:
        rows = rows[
            is_drawable(y[rows]) & is_drawable(x[rows]) & ~self._restarts.superseded[table.order[rows]]
        ]
        return Curve(x[rows], y[rows], segments(x[rows], self._restarts.attempt[table.order[rows]]))


def is_drawable(values: Floats) -> Column:
    return abs(values) < _MAX_VALUE


def is_nonfinite(table: Table, key: str, values: Floats) -> Column:
    """The rows to mark as NaN or infinite. `values` is the key's column."""
    marked: Column = table.nans(key) | (abs(values) >= _MAX_VALUE)
    return marked


def segments(x: Floats, attempts: Column) -> Column:
    """Number the stretches of a curve between its restarts and gaps."""
    strides, breaks = np.diff(x), np.diff(attempts) != 0
    if (strides > 0).sum() >= 4:
        # A gap must also exceed its neighbours, since some writers log densely at first.
        around = np.maximum(np.append(0, strides[:-1]), np.append(strides[1:], 0))
        breaks |= (strides > _GAP * np.median(strides[strides > 0])) & (strides > 3 * around)
    return np.append(0, np.cumsum(breaks))[: len(x)]


def limited_val_sets(table: Table, selected: Column, limit: int) -> list[tuple[str | None, Column]]:
    """Each val set's name and rows. Sets past the limit are merged into one."""
    sets = list(val_sets(table, selected).items())
    if len(sets) > limit:
        sets[limit:] = [("(others)", np.sort(np.concatenate([rows for _, rows in sets[limit:]])))]
    return sets


def checked_keys(keys: Sequence[str], runs: Sequence[Curves]) -> Sequence[str]:
    """The keys to plot, validated. By default, the loss and the main metric."""
    every = dict.fromkeys(key for run in runs for table in run.axis.tables for key in table.keys)

    def has(key: str) -> bool:
        return any(run.has(key) for run in runs)

    def known() -> list[str]:
        """This reads every column, so it is only for an error, or a log with no usual key."""
        return sorted(filter(has, every), key=lambda key: not is_measurement(key))

    for key in keys:
        if not isinstance(key, str):
            raise TypeError(f"keys are strings, as in plot('loss', 'top1_err'), not {key!r}")
        if not has(key):
            raise ValueError(
                f"the log has no numbers under {key!r} to plot; "
                f"it has {display_text(', '.join(known()[:30]))}"
            )
    losses = ["loss"] if "loss" in every else list(filter(is_loss, every))[:2]  # A GAN has two.
    usual = dict.fromkeys([*losses, *[best.key for run in runs for best in run.bests][:1]])
    keys = keys or list(filter(has, usual)) or list(filter(is_measurement, known()))[:2]
    if not keys:
        raise ValueError("the log has no train records and no val or test epochs with numbers to plot")
    return keys


def axis_label(key: str) -> str:
    measure = "%" if is_percent(key) else "s" if key.startswith("dt_") else _UNITS.get(key)
    return display_text(key) + (f" ({measure})" if measure else "")


def inlier_range(curves: Sequence[Floats]) -> tuple[float, float]:
    """The range of the values, without the few outliers that would flatten the rest."""
    ends = []
    for values in filter(len, curves):
        ordered = np.sort(values)
        few = max(len(values) // 100, int(len(values) >= 5))
        low, high = ordered[few], ordered[-1 - few]
        margin = max(4 * (high - low), 2 * abs(high), 2 * abs(low))
        inside = ordered[(ordered >= low - margin) & (ordered <= high + margin)]
        ends.append((float(inside[0]), float(inside[-1])))
    if len(ends) >= 3:  # Also leave out a whole curve that has blown up.
        low, high = np.median(ends, 0)
        ends = [each for each in ends if each[1] <= high + 10 * max(high - low, abs(high))]
    return min((low for low, _ in ends), default=0.0), max((high for _, high in ends), default=1.0)


def mean_and_std(curves: Sequence[Curve]) -> tuple[Floats, Floats, Floats]:
    """The x, mean and sample standard deviation of several curves, where all of them have points."""
    low, high = max(curve.x.min() for curve in curves), min(curve.x.max() for curve in curves)
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    x = x[(x >= low) & (x <= high)]
    x = x[:: len(x) // 2000 + 1]
    values = np.array(
        [np.interp(x, curve.x[order], curve.y[order]) for curve in curves for order in [curve.x.argsort()]]
    )
    return x, values.mean(0), values.std(0, ddof=1) if len(curves) > 1 else np.zeros(len(x))
