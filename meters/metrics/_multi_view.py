"""Testing on several clips of each video."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from meters._errors import whole_number
from meters._runtime.arrays import Array, HostArray, is_float, to_numpy_if_on_host
from meters.metrics._average_precision import (
    as_floats,
    check_multi_label,
    check_targets,
    mean_average_precision,
    split_targets,
)
from meters.metrics._base import (
    Contribution,
    KeptRows,
    MetricInputs,
    Scorer,
    checked_ks,
    keep_rows,
)
from meters.metrics._classes import check_in_range, check_shapes, hard_labels
from meters.metrics._ranking import host_ranks


@dataclass(frozen=True)
class MultiView(Scorer):
    """`top{k}_acc` over videos, or `map` with `multi_label`, from the sum or max of their clips' scores.

    `ids` are clip numbers, and a video is `id // num_clips`. A repeated clip counts once. A video that lacks
    some clips is scored on the rest, and counted in `incomplete_videos`.
    """

    num_clips: int
    ensemble: Literal["sum", "max"] = "sum"
    ks: Sequence[int] = (1, 5)
    multi_label: bool = False

    epoch_only = True

    def __post_init__(self) -> None:
        if self.ensemble not in ("sum", "max"):
            raise ValueError(f"ensemble must be 'sum' or 'max', not {self.ensemble!r}")
        object.__setattr__(self, "num_clips", whole_number("num_clips", self.num_clips, 1))
        object.__setattr__(self, "ks", checked_ks(self.ks))

    @property
    def keys(self) -> tuple[str, ...]:
        return *(["map"] if self.multi_label else [f"top{k}_acc" for k in self.ks]), "incomplete_videos"

    @property
    def bests(self) -> tuple[str, ...]:
        return tuple(f"max_{key}" for key in self.keys[:-1])

    @property
    def identity(self) -> str:
        scoring = "multi_label=True" if self.multi_label else f"ks={self.ks}"
        return f"MultiView({self.num_clips}, ensemble={self.ensemble!r}, {scoring})"

    def measure(self, batch: MetricInputs) -> Sequence[Array]:
        ids, preds, labels = batch.arrays(self, ids=batch.ids, preds=batch.preds, labels=batch.labels)
        if preds.ndim != 2 or tuple(ids.shape) != (len(preds),) or (is_float(ids) and len(ids)):
            raise ValueError(
                f"ids has shape {tuple(ids.shape)} and dtype {ids.dtype}, "
                f"and preds has shape {tuple(preds.shape)}; pass an integer and a row of scores for each clip"
            )
        if self.multi_label:
            check_multi_label(preds, labels)
            return to_numpy_if_on_host(ids), to_numpy_if_on_host(preds), *split_targets(labels)
        check_shapes(preds, labels)
        return to_numpy_if_on_host(ids), to_numpy_if_on_host(preds), to_numpy_if_on_host(labels), 0

    def contribution(self, measured: Sequence[Array]) -> Contribution:
        ids, scores, labels, others = measured
        check_targets(others)
        if (ids < 0).any():
            raise ValueError(f"ids holds {ids.min()}, but clips are numbered from 0")
        if not self.multi_label:
            labels = (hard_labels(labels) if labels.ndim == 2 else labels).astype(np.int64)
            check_in_range(labels, scores.shape[1])
        return keep_rows(ids.astype(np.int64), as_floats(scores), labels)

    def results(self, sums: Mapping[str, HostArray], rows: KeptRows) -> Mapping[str, float | None]:
        ids, scores, labels = rows
        # In order of clip number, so that a sum doesn't depend on the batches or the ranks.
        clips, row_of_clip = np.unique(ids, return_index=True)
        videos, starts, sizes = np.unique(clips // self.num_clips, return_index=True, return_counts=True)
        pooled, truth = scores[row_of_clip[starts]].astype(np.float64), labels[row_of_clip[starts]]
        pool = np.add if self.ensemble == "sum" else np.maximum
        for view in range(1, sizes.max(initial=0)):
            with_view = np.flatnonzero(sizes > view)
            view_rows = row_of_clip[starts[with_view] + view]
            if len(differing := np.nonzero(labels[view_rows] != truth[with_view])[0]):
                raise ValueError(
                    f"the clips of video {videos[with_view[differing[0]]]} have different labels; "
                    f"check that ids // {self.num_clips} is the video, and call reset()"
                )
            with np.errstate(invalid="ignore"):
                pooled[with_view] = pool(pooled[with_view], scores[view_rows])

        incomplete = {"incomplete_videos": int(np.count_nonzero(sizes < self.num_clips))}
        if self.multi_label:
            return {"map": mean_average_precision(pooled, truth), **incomplete}
        ranks, ks = host_ranks(pooled, truth), [k for k in self.ks if k <= scores.shape[1]]
        return {
            f"top{k}_acc": 100 * int((ranks < k).sum()) / len(ranks) if len(ranks) else None for k in ks
        } | incomplete
