"""MMCV's `.log.json`."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch, whole
from meters.logs._decode.dtypes import Array
from meters.logs._decode.interleaved import Interleaved
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format, with_standard_names
from meters.logs._formats.phases import Rows
from meters.schemas._base import RecordDict

_MEASURED = re.compile(r"(?i)^(?:cur_)?(?:epoch|iter)$|loss$|map$|acc|top[0-9]")
_RESULT = re.compile(r"aAcc|mIoU|mDice|mFscore|(?:bbox_|segm_)?mAP")
_TRAIN_KEY = re.compile(
    r"mode|epoch|iter|lr|momentum|memory|(?:data_)?time|grad_norm|acc|.*loss.*|.*[._]acc(?:_seg)?"
)


class MMCV(Format):
    name = "MMCV"

    def __init__(self) -> None:
        self._by_steps = False
        self._last_iters = np.full(2, np.nan)  # Of the last two train lines.
        self._tail = np.zeros(
            (3, 0)
        )  # The epoch and `iter` of the last train line, and of one line after it.
        self._has_plain_train_lines = False  # With a loss and no results.

    @classmethod
    def count_matches(cls, sample: Sequence[Item]) -> int:
        """Other tools write `mode` too, but with a step, an epoch 0, or train lines without `iter`."""
        lines = [item.data for item in sample if item.data.get("mode") in ("train", "val", "test")]
        is_other = any("step" in data or data.get("epoch") == 0 for data in lines) or any(
            data["mode"] == "train" and "loss" in data and not type_by_mode(data) for data in lines
        )
        return 0 if is_other else sum(type_by_mode(data) is not None for data in lines)

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        self._by_steps = self._by_steps or any(
            "IterBasedRunner" in str(config)
            for batch in batches
            if "mode" not in batch
            for config in batch.columns.get("config", ())
        )
        lines = [
            (kind, rows.rename(epoch="cur_epoch", iter="cur_iter"))
            for batch in batches
            for _, rows in batch.group_by(batch.texts("mode"))
            if (kind := type_by_mode(rows.first()))
        ]
        self._has_plain_train_lines |= any(
            kind == "train_iter" and _is_timed(x) and not _has_results(x) for kind, x in lines
        )
        is_val = [kind == "train_iter" and self._is_val_marked_train(batch) for kind, batch in lines]
        rows = Interleaved([batch for _, batch in lines])
        is_train = rows.gather(
            kind == "train_iter" and not val for (kind, _), val in zip(lines, is_val, strict=True)
        )
        self._by_steps = self._by_steps or self._iter_keeps_rising(rows, is_train)
        steps = rows.scatter(self._steps(rows.counts("iter"), is_train, rows.gather(is_val)))
        for (kind, _), val, (batch, step) in zip(lines, is_val, steps, strict=True):
            for each in _with_step(batch, step if self._by_steps else step * np.nan):
                yield from _as_val_and_train(each) if val else [Rows(with_standard_names(each), kind=kind)]

    def _is_val_marked_train(self, batch: Batch) -> bool:
        """Some versions mark a val line `train`, if it falls on a step that is logged."""
        if _is_timed(batch):  # Some models score every train batch.
            return _has_results(batch) and self._has_plain_train_lines
        return not all(map(_TRAIN_KEY.fullmatch, batch))

    def _iter_keeps_rising(self, rows: Interleaved, is_train: Array) -> bool:
        """Whether `iter` counts over the whole run: it rises after a val pass or a new epoch too."""
        lines = np.hstack([self._tail, [rows.counts("epoch"), rows.counts("iter"), is_train]])
        epochs, iters, is_train = lines
        train = np.flatnonzero((is_train > 0) & ~np.isnan(epochs + iters))
        self._tail = lines[:, train[-1] : train[-1] + 2].copy() if len(train) else self._tail
        breaks = (np.diff(epochs[train]) > 0) | (np.diff(train) > 1)
        return bool((np.diff(iters[train]) > 0)[breaks].sum() > breaks.sum() / 2)

    def _steps(self, iters: Array, is_train: Array, is_marked_train: Array) -> Array:
        """Each line's step, in a run by steps. A val line's own `iter` is the val set's length."""
        is_train = is_train & ~np.isnan(iters)
        logged = np.append(self._last_iters, iters[is_train])
        self._last_iters = logged[-2:]
        last, before = logged[np.cumsum(is_train) + 1], logged[np.cumsum(is_train)]
        # A val line that is marked `train` has taken the place of the next train line.
        steps: Array = last + is_marked_train * np.where(last > before, last - before, last)
        return steps


def _with_step(batch: Batch, steps: Array) -> Iterator[Batch]:
    if "step" in batch:
        yield batch
        return
    for is_unknown, rows in batch.assign(step=steps).split(np.isnan(steps)):
        yield rows.without("step") if is_unknown else rows.assign(step=whole(rows["step"]))


def _has_results(batch: Batch) -> bool:
    return any(map(_RESULT.fullmatch, batch))


def _is_timed(batch: Batch) -> bool:
    return any("loss" in key.lower() or key == "time" for key in batch)


def _as_val_and_train(batch: Batch) -> Iterator[Rows]:
    """Such a line may also hold the train values that were due."""
    train = batch.only(key for key in batch if key == "step" or _TRAIN_KEY.fullmatch(key))
    if any("loss" in key for key in train):
        in_place = train | train.pick({"iter": "step"}) if "step" in train else train.without("iter")
        yield Rows(with_standard_names(in_place), kind="train_iter")
        batch = batch.without(*train.without("mode", "epoch", "iter", "lr", "step"))
    yield Rows(with_standard_names(batch.assign(mode="val")), kind="val_epoch")


def type_by_mode(data: RecordDict) -> str | None:
    mode = data.get("mode")
    measured = (key for key, value in data.items() if _MEASURED.search(key) and not isinstance(value, dict))
    if "_type" in data or mode not in ("train", "val", "test") or not any(measured):
        return None
    if mode == "train":
        return "train_iter" if "iter" in data or "cur_iter" in data else None
    return f"{mode}_epoch"
