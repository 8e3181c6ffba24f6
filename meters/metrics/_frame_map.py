"""Frame-level mean average precision, as in AVA."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from meters._runtime.arrays import Array, HostArray, as_array, is_float, is_on_device, to_numpy_if_on_host
from meters.metrics._average_precision import as_floats, by_class, precisions
from meters.metrics._base import (
    EMPTY_BATCH,
    Contribution,
    KeptRows,
    MetricInputs,
    Scorer,
    checked_fraction,
    keep_rows,
)
from meters.metrics._frames import GroundTruth, frame_kind, frame_number, plain_frame

_MAY_REPEAT, _ENDS_BATCH = 1, 2  # Marks on the boxes of frames that may be padding.


@dataclass(frozen=True, init=False)
class FrameMAP(Scorer):
    """`map`: PASCAL's all-point AP, averaged over the classes that have ground truth.

    `ground_truth` is `(frame, box, label)` triples, with labels from 0. `preds` is
    `{"boxes": (N, 4) xyxy, "scores": (N, C)}`, and `ids` has a frame for each box.
    """

    ground_truth: GroundTruth
    iou: float

    keys = ("map",)
    epoch_only = True
    for_ava_scripts = True

    def __init__(self, ground_truth: Iterable[tuple[Any, Sequence[float], int]], iou: float = 0.5) -> None:
        object.__setattr__(self, "iou", checked_fraction("iou", iou))
        object.__setattr__(self, "ground_truth", GroundTruth(ground_truth))

    @property
    def identity(self) -> str:
        return f"FrameMAP({self.ground_truth}, iou={self.iou})"

    def measure(self, batch: MetricInputs) -> Sequence[Array]:
        preds, padding = batch.preds, batch.padding
        if not isinstance(preds, Mapping) or not {"boxes", "scores"} <= preds.keys():
            raise ValueError("preds must be a mapping of 'boxes', as (N, 4), and 'scores', as (N, C)")
        if batch.ids is None:
            raise ValueError("preds was given without ids, which FrameMAP needs")
        frames = as_array("ids", batch.ids) if is_on_device(batch.ids) else self._numbered(batch.ids)
        boxes, scores = (as_array(f"preds[{key!r}]", preds[key]) for key in ("boxes", "scores"))
        if len(frames) == 0 and boxes.shape[:1] == scores.shape[:1] == (0,) and scores.ndim == 1:
            return ()  # Empty lists don't even tell the number of classes.
        if tuple(boxes.shape) != (len(frames), 4) or scores.ndim != 2 or len(scores) != len(frames):
            raise ValueError(
                f"ids has {len(frames)} frames, and preds has boxes of shape {tuple(boxes.shape)} "
                f"and scores of shape {tuple(scores.shape)}; pass one row of each for each box"
            )
        if scores.shape[1] < self.ground_truth.classes:
            raise ValueError(
                f"preds has scores for {scores.shape[1]} classes, but ground_truth has the label "
                f"{self.ground_truth.classes - 1}; labels count from 0"
            )
        # A sample may be a frame with any number of boxes, so padding can't be cut off by row number.
        # Its boxes are marked, and `results` drops those that another batch has too.
        marked = padding is not None and padding.repeats
        repeats = 0 if padding is None or not marked else (padding.size or 1) - padding.valid or 1
        if padding is not None and not marked and padding.valid != padding.size:
            if padding.size not in (None, len(frames)):
                raise ValueError("for FrameMAP, valid counts boxes; pass it without an mb_size in frames")
            frames, boxes, scores = (padding.cut("preds", array) for array in (frames, boxes, scores))
        return (
            to_numpy_if_on_host(frames),
            to_numpy_if_on_host(boxes),
            to_numpy_if_on_host(scores),
            repeats,
            int(is_on_device(frames)),
        )

    def contribution(self, measured: Sequence[Array]) -> Contribution:
        if not measured:
            return EMPTY_BATCH
        frames, boxes, scores, repeats, unnumbered = measured
        try:
            frames = self._numbered(frames) if unnumbered else frames
        except TypeError as error:
            raise ValueError(str(error)) from None
        marks = np.zeros(len(frames), np.uint8)
        if repeats and len(frames):  # They come last.
            marks[np.isin(frames, list(dict.fromkeys(frames[::-1].tolist()))[:repeats])] = _MAY_REPEAT
            marks[-1] = _ENDS_BATCH
        return keep_rows(frames, boxes.astype(np.float64), as_floats(scores), marks)

    def results(self, sums: Mapping[str, HostArray], rows: KeptRows) -> Mapping[str, float | None]:
        if not rows:
            return {}
        frames, boxes, scores = _without_repeats(*rows)
        # AVA's evaluator drops a box with no area. One with a NaN stays, as a false positive.
        if (is_empty := (boxes[:, :2] >= boxes[:, 2:]).any(1)).any():
            frames, boxes, scores = frames[~is_empty], boxes[~is_empty], scores[~is_empty]
        truth = self.ground_truth
        box, true, iou = truth.overlaps(frames, boxes)
        box, true, iou = (array[iou >= self.iou] for array in (box, true, iou))
        # In each class, a box is matched to the true box that it overlaps most. The top score per match hits.
        matches = _first_of_each(box * truth.classes + truth.labels[true], -iou)
        box, true = box[matches], true[matches]
        score = scores[box, truth.labels[true]]
        best = _first_of_each(true, -score)
        hits, labels = score[best], truth.labels[true[best]]

        average_precisions, totals = [], np.bincount(truth.labels)
        for label, column in enumerate(by_class(scores[:, : truth.classes])):
            if totals[label]:
                # A NaN hits nothing, and stays among the scores as a miss.
                class_hits = hits[(labels == label) & ~np.isnan(hits)]
                average_precisions.append(
                    np.maximum.accumulate(precisions(column, class_hits)).sum() / totals[label]
                )
        return {"map": float(np.mean(average_precisions))}

    def _numbered(self, ids: Any) -> HostArray:
        if isinstance(ids, str) or not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) == 0:
            raise ValueError(f"ids must have a frame for each box, not be {ids!r}")
        if getattr(ids, "ndim", None) == 1 and self.ground_truth.kinds == {"int"} and _holds_ints(ids):
            return np.asarray(ids, np.int64)
        try:
            frames = plain_frame(ids if hasattr(ids, "tolist") else list(ids))
        except TypeError as error:
            raise TypeError(f"ids: {error}") from None
        if kinds := set(map(frame_kind, frames)) - self.ground_truth.kinds:
            raise ValueError(
                f"ids names frames by {min(kinds)}, and ground_truth by {min(self.ground_truth.kinds)}, "
                "so none would match"
            )
        return np.array([frame_number(frame) for frame in frames], np.int64)


def _holds_ints(ids: Any) -> bool:
    return ids.dtype.kind in "iu" if isinstance(ids, np.ndarray) else not is_float(ids)


def _first_of_each(groups: HostArray, order: HostArray) -> HostArray:
    """For each group, the index of its member that is lowest in `order`."""
    by_group = np.lexsort((order, groups))
    first: HostArray = by_group[np.unique(groups[by_group], return_index=True)[1]]
    return first


def _without_repeats(
    frames: HostArray, boxes: HostArray, scores: HostArray, marks: HostArray
) -> tuple[HostArray, HostArray, HostArray]:
    """Each box in a frame that may repeat is taken from one source: the unmarked rows, or else one batch."""
    if not marks.any():
        return frames, boxes, scores
    rows = np.flatnonzero(np.isin(frames, frames[marks > 0]))
    source = np.where(marks > 0, np.cumsum(marks[::-1] == _ENDS_BATCH)[::-1], 0)[rows]
    frame_and_box = np.column_stack([frames[rows], boxes[rows].view(np.int64)])
    box = np.unique(frame_and_box, axis=0, return_inverse=True)[1].reshape(-1)
    keep = np.ones(len(frames), bool)
    keep[rows] = source == source[_first_of_each(box, source)][box]
    return frames[keep], boxes[keep], scores[keep]
