"""Top-k error."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from meters._errors import whole_number
from meters._runtime.arrays import Array
from meters.metrics._base import Batch, MeanMetric, checked_ks
from meters.metrics._classes import count_misses, rank_labels, read_misses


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
    def bests(self) -> tuple[str, ...]:
        return tuple(f"min_{key}" for key in self.keys)

    @property
    def identity(self) -> str:
        return f"TopK({', '.join(map(str, self.ks))}, ignore_index={self.ignore_index})"

    def measure(self, batch: Batch) -> Sequence[Array]:
        preds, labels = batch.arrays(self, preds=batch.preds, labels=batch.labels)
        ranked = rank_labels(preds, labels, self.ignore_index)
        return count_misses(ranked, [k for k in self.ks if k <= ranked.classes]), ranked.classes

    def digest(self, measured: Sequence[Array]) -> list[tuple[str, float, int]]:
        rows, *misses = read_misses(*measured)
        return [(key, 100.0 * missed, rows) for key, missed in zip(self.keys, misses, strict=False)]
