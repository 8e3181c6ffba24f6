"""Top-k error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from meters._errors import whole_number
from meters._runtime.arrays import Array, is_host_tensor, loaded_torch
from meters.metrics._base import Batch, MeanMetric, checked_ks
from meters.metrics._classes import all_count, count_misses, rank_labels, read_misses
from meters.metrics._ranking import host_ranks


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

    @property
    def identity(self) -> str:
        return f"TopK({', '.join(map(str, self.ks))}, ignore_index={self.ignore_index})"

    def measure(self, batch: Batch) -> Sequence[Array]:
        preds, labels = batch.arrays(self, preds=batch.preds, labels=batch.labels)
        ranked = rank_labels(preds, labels, self.ignore_index)
        return count_misses(ranked, self.ks), ranked.classes

    def digest(self, measured: Sequence[Array]) -> list[tuple[str, float, int]]:
        rows, *misses = read_misses(*measured)
        return [(key, 100.0 * missed, rows) for key, missed in zip(self.keys, misses, strict=False)]

    def usual_sums(self, preds: Any, labels: Any) -> list[tuple[str, float, int]] | None:
        """`measure` and `digest` in one, for `(N, C)` CPU scores whose labels all count. Otherwise None."""
        if not (is_host_tensor(preds) and is_host_tensor(labels) and preds.is_floating_point()):
            return None
        shape = preds.shape
        if len(shape) != 2 or labels.dtype is not loaded_torch().int64 or labels.shape != shape[:1]:
            return None
        (rows, classes), labels = shape, labels.numpy()
        if not rows or not all_count(labels, classes, self.ignore_index):
            return None
        ranks = host_ranks(preds.detach() if preds.requires_grad else preds, labels)
        ranks.sort()
        hits = ranks.searchsorted(self.ks).tolist()
        return [
            (key, 100.0 * (rows - hit), rows)
            for key, k, hit in zip(self.keys, self.ks, hits, strict=True)
            if k <= classes
        ]
