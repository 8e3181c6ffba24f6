"""Top-k error."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meters._errors import WarnOnce, whole_number
from meters._runtime.arrays import Array, HostArray, is_float, is_on_device, is_tensor
from meters.metrics._base import (
    Contribution,
    MeansOfRows,
    MetricInputs,
    Scorer,
    SmallBatch,
    checked_ks,
)
from meters.metrics._classes import (
    Ranked,
    checked_dim,
    class_axis,
    count_misses,
    count_on_device,
    is_small,
    measure_ranks,
    read_counts,
    read_ranks,
)
from meters.metrics._ranking import host_ranks

_SCORES, _RANKS, _COUNTS = range(3)  # What `measure` has returned: its first element says which.
_MOST_ROWS_SENT = 2**14  # Above this, misses are counted on the device, to keep its queue small.


@dataclass(frozen=True, init=False)
class TopK(Scorer):
    """`TopK(1, 5)` gives `top1_err` and `top5_err`, in percent of the rows not ignored.

    The classes are the last axis of `preds` or axis 1, whichever fits `labels`, or `class_dim`. Soft labels
    count as their argmax. Equal scores rank by class index. A k above the number of classes is left out.
    """

    ks: tuple[int, ...]
    ignore_index: int | None = -100
    class_dim: int | None = None

    def __init__(self, *ks: int, ignore_index: int | None = -100, class_dim: int | None = None) -> None:
        if ignore_index is not None:
            ignore_index = whole_number("ignore_index", ignore_index, -(2**63))
        object.__setattr__(self, "ks", checked_ks(ks or (1, 5)))
        object.__setattr__(self, "ignore_index", ignore_index)
        object.__setattr__(self, "class_dim", checked_dim(class_dim))

    @cached_property
    def _once(self) -> WarnOnce:
        return WarnOnce()

    @cached_property
    def keys(self) -> tuple[str, ...]:
        return tuple(f"top{k}_err" for k in self.ks)

    @cached_property
    def _bounds(self) -> HostArray:
        return np.array([0, *self.ks])

    @property
    def identity(self) -> str:
        return f"TopK({', '.join(map(str, self.ks))}, ignore_index={self.ignore_index})"

    def measure(self, batch: MetricInputs) -> Sequence[Array]:
        preds, labels = batch.preds_and_labels(self)
        if preds.ndim > 2 or self.class_dim is not None:
            preds, labels = self._with_classes_last(preds, labels)
        if is_small(preds, labels, self.ignore_index):
            return _SCORES, preds, labels
        if is_on_device(preds) and math.prod(preds.shape[:-1]) > _MOST_ROWS_SENT:
            counts = count_on_device(preds, labels, self.ignore_index, (0, *self.ks))
            return _COUNTS, preds.shape[-1], is_float(preds), counts
        return _RANKS, *measure_ranks(preds, labels, self.ignore_index)

    def contribution(self, measured: Sequence[Array]) -> Contribution:
        if measured[0] == _SCORES:
            _, preds, labels = measured
            return Contribution((), SmallBatch(self._keys_for(preds.shape[1]), preds, labels, self._score))
        form, classes, scores_are_floats, *rest = measured
        if form == _COUNTS:
            rows, *misses = read_counts(classes, scores_are_floats, rest[0], self._once)
        else:
            ranks = read_ranks(Ranked(classes, scores_are_floats, *rest), self.ignore_index, self._once)
            rows, *misses = count_misses(ranks, self._bounds)
        keys = self._keys_for(classes)
        return Contribution([(key, 100.0 * n, rows) for key, n in zip(keys, misses, strict=False)])

    def _with_classes_last(self, preds: Array, labels: Array) -> tuple[Array, Array]:
        shape, given = tuple(preds.shape), tuple(labels.shape)
        axis = class_axis(shape, given, self.class_dim, self._once)
        if axis is None and self.class_dim is not None:
            raise ValueError(
                f"labels has shape {given}, which doesn't fit preds {shape} with class_dim={self.class_dim}"
            )
        if axis is None or axis == len(shape) - 1:
            return preds, labels
        return _moved_last(preds, axis), _moved_last(labels, axis) if given == shape else labels

    def _keys_for(self, classes: int) -> tuple[str, ...]:
        return self.keys if self.ks[-1] <= classes else self.keys[: bisect_right(self.ks, classes)]

    def _score(self, preds: HostArray, labels: HostArray) -> MeansOfRows:
        ranks = host_ranks(preds, labels)
        # As bytes, which count a slice far faster than an array does.
        missed = [
            (key, (ranks >= k).tobytes())
            for key, k in zip(self._keys_for(preds.shape[1]), self.ks, strict=False)
        ]
        return lambda start, end: {
            key: 100.0 * rows.count(1, start, end) / (end - start) for key, rows in missed
        }


def _moved_last(array: Array, axis: int) -> Array:
    return array.movedim(axis, -1) if is_tensor(array) else np.moveaxis(array, axis, -1)
