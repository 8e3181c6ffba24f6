"""Top-k error."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meters._errors import whole_number
from meters._runtime.arrays import Array, HostArray, is_pending
from meters.metrics._base import Batch, MeanMetric, Totals, Unscored, checked_ks
from meters.metrics._classes import (
    count_misses,
    count_on_device,
    is_small,
    measure_ranks,
    read_counts,
    read_ranks,
)
from meters.metrics._ranking import host_ranks

_SCORES, _RANKS, _COUNTS = range(3)  # How far `measure` has got with a batch.
_MOST_ROWS_SENT = 2**14  # A device counts more rows than this itself, or their ranks would fill the backlog.


@dataclass(frozen=True, init=False)
class TopK(MeanMetric):
    """`TopK(1, 5)` gives `top1_err` and `top5_err`, in percent of the rows not ignored.

    Classes are the last axis of `preds`, and `labels` has the other axes; soft labels count as their
    argmax. Equal scores rank by class index. A k above the number of classes is left out.
    """

    ks: tuple[int, ...]
    ignore_index: int | None

    def __init__(self, *ks: int, ignore_index: int | None = -100) -> None:
        if ignore_index is not None:
            ignore_index = whole_number("ignore_index", ignore_index, -(2**63))
        object.__setattr__(self, "ks", checked_ks(ks or (1, 5)))
        object.__setattr__(self, "ignore_index", ignore_index)

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(f"top{k}_err" for k in self.ks)

    @cached_property
    def _bounds(self) -> HostArray:
        return np.array([0, *self.ks])

    @property
    def identity(self) -> str:
        return f"TopK({', '.join(map(str, self.ks))}, ignore_index={self.ignore_index})"

    def measure(self, batch: Batch) -> Sequence[Array]:
        preds, labels = batch.preds_and_labels(self)
        if is_small(preds, labels, self.ignore_index):
            return _SCORES, preds, labels
        if is_pending(preds) and math.prod(preds.shape[:-1]) > _MOST_ROWS_SENT:
            return _COUNTS, preds.shape[-1], count_on_device(preds, labels, self.ignore_index, (0, *self.ks))
        return _RANKS, *measure_ranks(preds, labels, self.ignore_index)

    def digest(self, measured: Sequence[Array]) -> Totals | Unscored:
        form, first, second = measured[:3]
        if form == _SCORES:
            return self._keys_for(first.shape[1]), first, second
        if form == _COUNTS:
            rows, *misses = read_counts(second, first)
        else:
            rows, *misses = count_misses(read_ranks(measured[1:], self.ignore_index), self._bounds)
        keys = self._keys_for(first)
        return [(key, 100.0 * missed, rows) for key, missed in zip(keys, misses, strict=False)]

    def _keys_for(self, classes: int) -> tuple[str, ...]:
        return self.keys if self.ks[-1] <= classes else self.keys[: bisect_right(self.ks, classes)]

    def score(self, preds: HostArray, labels: HostArray, starts: Sequence[int]) -> list[list[float]]:
        misses = np.add.reduceat(host_ranks(preds, labels) >= self._bounds[1:, None], starts, 1, np.int64)
        totals: list[list[float]] = (100.0 * misses).tolist()
        return totals
