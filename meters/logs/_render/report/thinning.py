"""Each key's curve, thinned to fit the page. A curve's `x` is here a row number of its source."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from meters.logs._render.curves import Curve, is_drawable, is_nonfinite, segments
from meters.logs._render.report.packing import ArrayPack
from meters.logs._render.report.sources import KeyName, RunSources, Source
from meters.logs._table.table import Column

_PAGE_POINTS = 500_000  # Shared by all curves. With their positions, they take about 8 bytes each.
_FEWEST_POINTS, _MOST_POINTS = 32, 4000  # Of one curve.
_MAIN_KEYS_SHARE = 4  # The loss and the best's key get this many times the points of another key.
_MAX_NAN_MARKS = 100


class Series(NamedTuple):
    name: KeyName
    logged: Curve  # Real points. If they were thinned, the lowest and the highest of each bucket.
    means: Curve | None  # Each bucket's, since its extremes would bias an average.
    nans: Column
    best: tuple[int, float] | None  # The row and the value of the best pass, under the key that decided.


class ThinnedSource(NamedTuple):
    source: Source
    series: list[Series]
    restarts: Column

    def packed(self, pack: ArrayPack, key_numbers: dict[KeyName, int]) -> dict[str, Any]:
        """Positions are stored once for all keys, and only for the rows that something refers to."""
        is_used = np.zeros(len(self.source.rows), bool)
        for rows in self._used_rows():
            is_used[rows] = True
        renumbered = np.cumsum(is_used) - 1

        def points(curve: Curve) -> dict[str, int]:
            breaks = np.flatnonzero(np.diff(curve.segment)) + 1
            return {"rows": pack.add(renumbered[curve.x]), "y": pack.add(curve.y), "breaks": pack.add(breaks)}

        return {
            "label": self.source.label,
            "hasRanks": "rank" in self.source.table,
            "x": {unit: pack.add(values[is_used]) for unit, values in self.source.x.items()},
            "restarts": pack.add(renumbered[self.restarts]),
            "series": [
                {
                    "key": key_numbers[each.name],
                    "logged": points(each.logged),
                    "means": each.means and points(each.means),
                    "nans": pack.add(renumbered[each.nans]),
                    "best": each.best and {"row": int(renumbered[each.best[0]]), "value": each.best[1]},
                }
                for each in self.series
            ],
        }

    def _used_rows(self) -> Iterator[Any]:
        yield self.restarts
        for each in self.series:
            yield from (
                each.logged.x,
                each.nans,
                each.means.x if each.means else [],
                each.best[0] if each.best else [],
            )


def thinned(runs: Sequence[RunSources], main_keys: Collection[str]) -> list[list[ThinnedSource]]:
    usual = _points_per_curve([source for run in runs for source in run.sources])
    limits = dict.fromkeys(main_keys, min(_MAIN_KEYS_SHARE * usual, _MOST_POINTS))
    return [[_thinned_source(run, source, limits, usual) for source in run.sources] for run in runs]


def _points_per_curve(sources: Sequence[Source]) -> int:
    """The most that fit the page. Short curves leave more for long ones."""
    lengths = np.array([len(each.rows) for each in sources], int)
    counts = np.array([len(each.names) for each in sources], int)
    limit = _MOST_POINTS
    while limit > _FEWEST_POINTS and (np.minimum(lengths, limit) * counts).sum() > _PAGE_POINTS:
        limit = limit * 9 // 10
    return limit


def _thinned_source(run: RunSources, source: Source, limits: dict[str, int], usual: int) -> ThinnedSource:
    table, along = source.table, next(iter(source.x.values()))
    attempts = run.run.restarts.attempt[table.order[source.rows]]
    every_row: Column = np.arange(len(along))
    whole = segments(along, attempts)
    bests = {
        best.key: (int(source.rows.searchsorted(best.row)), best.value)
        for best in run.run.bests
        if table is run.axis.val and best.row in source.rows and is_drawable(np.array(best.value))
    }
    series = []
    for name in source.names:
        column = table.numbers(name.key)
        y, nans = column[source.rows], np.flatnonzero(is_nonfinite(table, name.key, column)[source.rows])
        if (has_value := is_drawable(y)).all():
            curve = Curve(every_row, y, whole)
        else:
            curve = Curve(every_row[has_value], y[has_value], segments(along[has_value], attempts[has_value]))
        if len(curve.y) or len(nans):
            limit, marks = limits.get(name.key, usual), nans[:: len(nans) // _MAX_NAN_MARKS + 1]
            means = _bucket_means(curve, limit) if len(curve.y) > limit else None
            series.append(Series(name, curve.downsampled(limit), means, marks, bests.get(name.key)))
    restarts = np.flatnonzero(np.diff(attempts)) + 1 if source is run.sources[0] else every_row[:0]
    return ThinnedSource(source, series, restarts)


def _bucket_means(curve: Curve, max_points: int) -> Curve:
    """A bucket ends where the curve breaks, unless it breaks too often for that."""
    starts: Column = np.arange(0, len(curve.y), -(2 * len(curve.y) // -max_points))
    with_breaks = np.union1d(starts, np.flatnonzero(np.diff(curve.segment)) + 1)
    starts = with_breaks if len(with_breaks) <= max_points else starts
    counts = np.diff(starts, append=len(curve.y))
    middles = starts + counts // 2
    return Curve(curve.x[middles], np.add.reduceat(curve.y, starts) / counts, curve.segment[middles])
