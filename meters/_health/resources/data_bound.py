"""The rule for `data_bound`: much of the time goes to the loader."""

from collections import deque
from typing import NamedTuple

import numpy as np

from meters._health.batch import Floats, Indices, RecordColumns, first_of, skip_or_add, whole_numbers
from meters._health.finding import ActiveFinding, Position
from meters._health.resources.spans import steps_covered
from meters._health.windows import windows

_DATA_SHARE = 0.4  # Data-bound: over 40% of a step is spent waiting for the loader.
_MIN_RECORDS, _WINDOW = 10, 30
_PERIOD = 5  # The window is judged at every fifth record.
_DROPPED = 2  # Its two worst records are taken for epoch starts.


class _Share(NamedTuple):
    share: float  # The loader's, of the record's time.
    position: Position


class DataBoundRule:
    def __init__(self) -> None:
        self._shares: deque[_Share] = deque(maxlen=_WINDOW)
        self.finding: ActiveFinding | None = None  # It is never withdrawn.

    def add(self, count: int, position: Position, dt: float, wait: float) -> ActiveFinding | None:
        """`count` numbers the timed records."""
        if self.finding is not None:
            return None
        shares = self._shares
        shares.append(_Share(wait / dt if wait < dt else 1.0, position))
        if len(shares) < _MIN_RECORDS or count % _PERIOD:
            return None
        if sum(each.share > _DATA_SHARE for each in shares) <= _DROPPED:  # Most runs are spared the weighing.
            return None
        mean = float(_mean_shares(*self._columns()[:, np.newaxis])[0])
        if mean > _DATA_SHARE:
            since = next(each.position for each in shares if each.share > _DATA_SHARE)
            detail = f"{mean:.0%} of the time goes to the loader. Try more workers, and benchmark_loader"
            self.finding = ActiveFinding("data_bound", "dt_data", since, detail)
        return self.finding

    def add_batch(self, batch: RecordColumns, rows: Indices, counts: Indices, dt: Floats) -> None:
        has_wait = ~np.isnan(batch.numbers("dt_data")[rows])
        rows, counts, dt = rows[has_wait], counts[has_wait], dt[has_wait]
        waits, epochs, iters, steps = (
            batch.numbers(key)[rows] for key in ("dt_data", "epoch", "iter", "step")
        )
        columns = np.array([np.where(waits < dt, waits / dt, 1.0), epochs, iters, whole_numbers(steps)])

        def add(index: int) -> None:
            self.add(counts.item(index), batch.position(rows.item(index)), dt.item(index), waits.item(index))

        def skip(start: int, stop: int) -> int:
            if self.finding is not None:
                return stop
            if len(self._shares) < _WINDOW:
                return start
            history = np.concatenate([self._columns(), columns[:, start:stop]], 1)
            ends = np.flatnonzero(counts[start:stop] % _PERIOD == 0) + _WINDOW + 1
            high_so_far = np.append(0, np.cumsum(history[0] > _DATA_SHARE))
            ends = ends[high_so_far[ends] - high_so_far[ends - _WINDOW] > _DROPPED]
            if len(ends):
                ends = ends[
                    _mean_shares(*(windows(column, ends, _WINDOW) for column in history)) > _DATA_SHARE
                ]
            stop = first_of(start + ends - _WINDOW - 1, stop)
            for index in range(max(stop - _WINDOW, start), stop):
                self._shares.append(_Share(columns.item(0, index), batch.position(rows.item(index))))
            return stop

        skip_or_add(0, len(rows), skip, add)

    def _columns(self) -> Floats:
        return np.array([(share, at.epoch, at.iter, at.step) for share, at in self._shares], float).T


def _mean_shares(shares: Floats, epochs: Floats, iters: Floats, steps: Floats) -> Floats:
    """For a window in each row. A mean and no median, since loader workers deliver in bursts."""
    usual = np.argsort(shares, kind="stable")[:, :-_DROPPED]
    with np.errstate(all="ignore"):
        shares, weights = (
            np.take_along_axis(each, usual, 1) for each in (shares, steps_covered(epochs, iters, steps))
        )
        means: Floats = (shares * weights).sum(1) / weights.sum(1)
    return means
