"""Every number of a run as curves, thinned to fit the page."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from meters._display import display_text
from meters._health.finding import Finding
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.x_axis import XAxis
from meters.logs._render.curves import Curve, is_drawable, is_nonfinite, limited_val_sets, segments
from meters.logs._render.report.packing import ArrayPack
from meters.logs._table.string_keys import COLUMNS_OF
from meters.logs._table.table import Column, Floats, Table

UNITS = ("step", "epoch", "elapsed", "samples", "tokens", "record")

_PAGE_POINTS = 500_000  # Shared by all curves. With their positions, they take about 8 bytes each.
_FEWEST_POINTS, _MOST_POINTS = 32, 4000  # Of one curve.
_MAX_NAN_MARKS = 100
_MAX_VAL_SETS = 64
_NOT_CURVES = {"_type", "_v", "_env", "epoch", "cur_epoch", "iter", "step", "epochs_done", "timestamp"}
_NOT_CURVES |= {"elapsed", "nonfinite"}
_NOT_MEASURED = ("run_start", "run_end", "stall")


class KeyName(NamedTuple):
    key: str
    record_type: str | None = None  # Set where the key's usual plot doesn't show this type of record.


class Source(NamedTuple):
    """Records that are drawn as one line: those of a type, and of one val set."""

    label: str
    table: Table
    rows: Column  # In the table, without the superseded ones.
    x: dict[str, Floats]  # For each unit that it has, a value for each of `rows`.
    names: list[KeyName]


class RunSeries:
    def __init__(self, run: Contents) -> None:
        self._run, self.axis = run, XAxis(run)
        self._attempts = run.restarts.attempt
        self.sources = list(self._sources())
        self.ranges: dict[
            KeyName, tuple[float, float]
        ] = {}  # Of each key that has a curve. Filled by `packed`.
        self.has_nans = False

    @cached_property
    def units(self) -> list[str]:
        return list(self.sources[0].x) if self.sources else []

    def packed(self, pack: ArrayPack, max_points: Callable[[KeyName], int]) -> list[dict[str, Any]]:
        return [self._packed(source, pack, max_points) for source in self.sources]

    def place_of(self, finding: Finding) -> dict[str, tuple[float, ...]]:
        """In each unit, where the finding lies: at its step, or else over its epoch, or else at the end."""
        x = self.sources[0].x if self.sources else {}
        if finding.step is not None and "step" in x:
            unit, ends = "step", (finding.step, finding.step)
        elif finding.epoch is not None and "epoch" in x and finding.key is not None:
            unit, ends = "epoch", (finding.epoch - 1, finding.epoch)
        else:
            return {name: (float(values[-1]),) * 2 for name, values in x.items()}
        along = np.maximum.accumulate(x[unit])
        places = {name: tuple(np.interp(ends, along, values).tolist()) for name, values in x.items()}
        return places | {unit: ends}

    def _sources(self) -> Iterator[Source]:
        """The first is the one that defines the run's axes."""
        axis, run = self.axis, self._run
        in_iterations = set(_curve_keys(axis.iterations))
        yield from self._split(axis.iterations, "train", KeyName)
        yield from self._split(
            axis.epochs, "train", lambda key: KeyName(key, "train_epoch" if key in in_iterations else None)
        )
        val_type = "val_epoch" if "val_epoch" in run.store.counts else "test_epoch"
        yield from self._split(axis.val, val_type.partition("_")[0], KeyName)
        for kind in run.store.counts:
            if kind == "test_epoch" != val_type:
                yield from self._split(run.table(kind), "test", KeyName)
            elif kind not in ("train_iter", "train_epoch", val_type, *_NOT_MEASURED):
                yield from self._split_off_axis(kind)

    def _split_off_axis(self, kind: str) -> Iterator[Source]:
        """Training stands still during a val pass, so its iterations can only be counted."""
        return self._split(self._run.table(kind), kind.partition("_")[0], lambda key: KeyName(key, kind), ())

    def _split(
        self, table: Table, phase: str, name_of: Callable[[str], KeyName], units: Sequence[str] = UNITS
    ) -> Iterator[Source]:
        if not len(table):
            return
        is_kept = ~self._run.restarts.superseded[table.order]
        every_x = {unit: self.axis.of(table, unit) for unit in units if self.axis.has(unit)}
        names = list(map(name_of, _curve_keys(table)))
        sets = [(None, np.flatnonzero(is_kept))] if phase == "train" else None
        for name, rows in sets or limited_val_sets(table, is_kept, _MAX_VAL_SETS):
            x = {unit: values[rows] for unit, values in every_x.items() if _is_an_axis(values[rows])}
            x.setdefault("record", np.arange(1.0, len(rows) + 1))
            if len(rows):
                yield Source(f"{phase} {display_text(name or '')}".strip(), table, rows, x, names)

    def _packed(
        self, source: Source, pack: ArrayPack, max_points: Callable[[KeyName], int]
    ) -> dict[str, Any]:
        table, along = source.table, next(iter(source.x.values()))
        attempts = self._attempts[table.order[source.rows]]
        whole = segments(along, attempts)
        curves = {}
        for name in source.names:
            column = table.numbers(name.key)
            y, nans = column[source.rows], np.flatnonzero(is_nonfinite(table, name.key, column)[source.rows])
            rows = np.flatnonzero(is_drawable(y))
            if len(rows) or len(nans):
                stretches = whole if len(rows) == len(y) else segments(along[rows], attempts[rows])
                curve = Curve(rows, y[rows], stretches)  # type: ignore[arg-type]
                curves[name] = _thinned(curve, max_points(name)), nans[:: len(nans) // _MAX_NAN_MARKS + 1]
                self._note_range(name, curve.y)
                self.has_nans |= bool(len(nans))
        restarts = np.flatnonzero(np.diff(attempts)) + 1 if source is self.sources[0] else np.zeros(0, int)
        bests = {
            best.key: {"row": int(source.rows.searchsorted(best.row)), "value": best.value}
            for best in self._run.bests
            if table is self.axis.val and best.row in source.rows and is_drawable(np.array(best.value))
        }
        # Positions are stored once for all keys, and only for the records that something refers to.
        used: list[Any] = [restarts, [best["row"] for best in bests.values()]]
        used += [nans for _, nans in curves.values()]
        used += [curve.x for parts, _ in curves.values() for curve in parts.values()]
        is_used = np.zeros(len(source.rows), bool)
        for each in used:
            is_used[each] = True
        renumbered = np.cumsum(is_used) - 1

        def points(curve: Curve) -> dict[str, Any]:
            breaks = np.flatnonzero(np.diff(curve.segment)) + 1
            return {"rows": pack.add(renumbered[curve.x]), "y": pack.add(curve.y), "breaks": pack.add(breaks)}

        return {
            "label": source.label,
            "x": {unit: pack.add(values[is_used]) for unit, values in source.x.items()},
            "restarts": pack.add(renumbered[restarts]),
            "series": [
                {"name": name, "nans": pack.add(renumbered[nans])}
                | {part: points(curve) for part, curve in parts.items()}
                | (
                    {"best": best | {"row": int(renumbered[best["row"]])}}
                    if (best := bests.get(name.key))
                    else {}
                )
                for name, (parts, nans) in curves.items()
            ],
        }

    def _note_range(self, name: KeyName, values: Floats) -> None:
        low, high = self.ranges.get(name, (np.inf, -np.inf))
        self.ranges[name] = values.min(initial=low), values.max(initial=high)


def points_per_curve(runs: Sequence[RunSeries]) -> tuple[int, int]:
    """The most that fit the page, for any key and for a main one. Short curves leave more for long ones."""
    lengths = np.array([len(each.rows) for run in runs for each in run.sources], int)
    counts = np.array([len(each.names) for run in runs for each in run.sources], int)
    limit = _MOST_POINTS
    while limit > _FEWEST_POINTS and (np.minimum(lengths, limit) * counts).sum() > _PAGE_POINTS:
        limit = limit * 9 // 10
    return limit, min(4 * limit, _MOST_POINTS)


def _thinned(curve: Curve, max_points: int) -> dict[str, Curve]:
    """`logged` has each bucket's extremes. Those would bias an average, hence the buckets' `means`."""
    if len(curve.y) <= max_points:
        return {"logged": curve}
    size = -(2 * len(curve.y) // -max_points)
    starts = np.union1d(np.arange(0, len(curve.y), size), np.flatnonzero(np.diff(curve.segment)) + 1)
    if len(starts) > max_points:  # It breaks so often that the breaks can't all be kept.
        starts = np.arange(0, len(curve.y), size)
    counts = np.diff(starts, append=len(curve.y))
    middles = starts + counts // 2
    means = Curve(curve.x[middles], np.add.reduceat(curve.y, starts) / counts, curve.segment[middles])
    return {"logged": curve.downsampled(max_points), "means": means}


def _curve_keys(table: Table) -> list[str]:
    return [name for key in table.keys if key not in _NOT_CURVES for name in COLUMNS_OF.get(key, (key,))]


def _is_an_axis(x: Floats) -> bool:
    """Whether these positions would show every record: all are known, and they aren't all the same."""
    return bool(is_drawable(x).all() and (len(x) <= 1 or x.min() < x.max()))
