"""The arrays that the stages pass on. In a column, NaN is an absent value, and infinity a NaN as printed."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]


def absent(size: int) -> Floats:
    return np.full(size, np.nan)


def changes(*columns: Floats | Ints) -> Mask:
    """For each row, whether it differs from the row before in any column. The first row does."""
    result = np.zeros(len(columns[0]), bool)
    result[:1] = True
    for column in columns:
        before, now = column[:-1], column[1:]
        result[1:] |= (now != before) & ~(np.isnan(now) & np.isnan(before))
    return result


def run_lengths(starts: Mask) -> Ints:
    return np.diff(np.flatnonzero(starts), append=len(starts))


def index_in_run(starts: Mask) -> Ints:
    """For each row, the number of rows between it and the last start."""
    rows = np.arange(len(starts))
    return rows - np.maximum.accumulate(np.where(starts, rows, 0))


def mostly(mask: Mask) -> bool:
    return bool(2 * np.count_nonzero(mask) > len(mask))


def is_whole(column: Floats) -> bool:
    """Whether it could be a counter."""
    return bool(((column >= 0) & (column < 1e15) & (column == np.floor(column))).all())


def usual_stride(column: Floats) -> float:
    """The median rise from one row to the next, or 0 if there is none."""
    rises = np.diff(column)
    return float(np.median(rises[rises > 0])) if (rises > 0).any() else 0.0


class Timeline:
    """Values at places in the file, to be looked up from other places."""

    def __init__(self, parts: Sequence[tuple[Ints, Floats]]) -> None:
        order = np.concatenate([np.empty(0, np.int64), *(order for order, _ in parts)])
        values = np.concatenate([np.empty(0), *(values for _, values in parts)])
        by_place = np.argsort(order, kind="stable")
        self.order: Ints = order[by_place]
        self.values: Floats = values[by_place]

    def at_or_before(self, order: Ints) -> Floats:
        return np.append(np.nan, self.values)[self.order.searchsorted(order, "right")]

    def at_or_after(self, order: Ints) -> Floats:
        return np.append(self.values, np.nan)[self.order.searchsorted(order)]
