"""Turns rows of named values into records, by one rule for all formats, a column at a time.

    {"epoch": 0, "train_loss": 2.1, "val_loss": 2.4}

gives a `train_epoch` and a `val_epoch`, each with its `loss`, in epoch 1.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from meters.logs._decode.batch import Batch, whole
from meters.logs._decode.dtypes import Array, progress
from meters.logs._decode.interleaved import Interleaved
from meters.logs._formats.normalise import normalise
from meters.logs._formats.phases import BATCH_KEYS, PhasedRows, Rows, split_by_phase

_PHASE_ORDER = ("train", "val", "test")


class RecordBatch(NamedTuple):
    """Records of one type that have the same keys."""

    kind: str
    batch: Batch


class FileTraits(NamedTuple):
    """Conventions of a file that no single row shows. They change how its earlier rows are read too."""

    has_epoch_0: bool = False
    has_fractions: bool = False
    has_val: bool = False
    step_resets: bool = False  # `step` restarts in each epoch, so it is really `iter`.
    counts_batches: bool = False  # `batch` rises within an epoch, so it is `iter`, not a batch size.


class RecordBuilder:
    def __init__(self, first_epoch: int | None) -> None:
        """`first_epoch` is the number that a known writer gives to the first epoch."""
        self._first_epoch = first_epoch
        self.traits = FileTraits()
        self._step = np.nan  # Of the last train record.
        self._last: dict[str, tuple[Array, Array]] = {}  # For each counter, its last epoch and value.

    def records(self, rows: Sequence[Rows], finished: Sequence[RecordBatch] = ()) -> list[RecordBatch]:
        """The records of these rows and the `finished` ones, with their `order` counted from 0.

        Records that come from one row keep the order of `rows`.
        """
        phased = [[] if each.kind else list(split_by_phase(each)) for each in rows if len(each.batch)]
        self._update_traits([part for parts in phased for part in parts])
        records: list[tuple[bool, RecordBatch]] = []  # And whether the rule chose the type.
        for each, parts in zip((each for each in rows if len(each.batch)), phased, strict=True):
            records += [(False, RecordBatch(each.kind, normalise(each.batch)))] if each.kind else []
            records += [(True, made) for part in parts for made in self._records_of(part)]
        records += [(False, each) for each in finished]
        in_order = Interleaved([each.batch for _, each in records])
        numbered = [
            (is_by_rule, RecordBatch(each.kind, batch.reordered(order)))
            for (is_by_rule, each), (batch, order) in zip(
                records, in_order.scatter(np.arange(len(in_order))), strict=True
            )
        ]
        by_rule = self._with_steps([each for is_by_rule, each in numbered if is_by_rule])
        return [*by_rule, *(each for is_by_rule, each in numbered if not is_by_rule)]

    def _update_traits(self, phased: Sequence[PhasedRows]) -> None:
        epochs = [each.position.counts("epoch") for each in phased if "epoch" in each.shared]
        train = [each for each in phased if "train" in each.parts]
        traits, is_unknown_writer = self.traits, self._first_epoch is None
        self.traits = FileTraits(
            traits.has_epoch_0 or (is_unknown_writer and any((each == 0).any() for each in epochs)),
            traits.has_fractions or any((each > np.floor(each)).any() for each in epochs),
            traits.has_val or any("val" in each.parts for each in phased),
            traits.step_resets or (is_unknown_writer and self._steps_reset(train)),
            traits.counts_batches or (is_unknown_writer and self._batches_rise(train)),
        )

    def _steps_reset(self, train: Sequence[PhasedRows]) -> bool:
        rows = Interleaved([each.position for each in train if {"epoch", "step"} <= each.shared.keys()])
        epochs, steps = rows.counts("epoch"), rows.counts("step")
        is_known = ~(np.isnan(epochs) | np.isnan(steps))
        epochs, steps = self._continued("step", epochs[is_known], steps[is_known])
        resets = (steps[1:] <= steps[:-1])[epochs[1:] > epochs[:-1]]
        return bool(resets.sum() > len(resets) / 2)

    def _batches_rise(self, train: Sequence[PhasedRows]) -> bool:
        keys = [(each, _batch_key(each.values("train"))) for each in train if "step" not in each.shared]
        rows = Interleaved(
            [each.position | each.values("train").pick({"batch": key}) for each, key in keys if key]
        )
        epochs, batches = self._continued(
            "batch", np.nan_to_num(rows.counts("epoch"), nan=-1), rows.counts("batch")
        )
        rises = (batches[1:] > batches[:-1])[epochs[1:] == epochs[:-1]]
        return bool(rises.sum() > len(rises) / 2)

    def _continued(self, counter: str, epochs: Array, values: Array) -> tuple[Array, Array]:
        """The epochs and the counter's values, after the last of the previous call."""
        if last := self._last.get(counter):
            epochs, values = np.append(last[0], epochs), np.append(last[1], values)
        self._last[counter] = epochs[-1:].copy(), values[-1:].copy()
        return epochs, values

    def _records_of(self, phased: PhasedRows) -> Iterator[RecordBatch]:
        for has_epoch, batch in phased.batch.split(~np.isnan(phased.position.counts("epoch"))):
            rows = phased._replace(batch=batch)
            position = self._with_our_epochs(rows.position) if has_epoch else rows.position
            position = position.without("max_epoch", *["step"] * self.traits.step_resets)
            for phase in sorted(rows.parts, key=_PHASE_ORDER.index):
                values = self._with_iter(rows) if phase == "train" else rows.values(phase)
                is_mid_epoch = "step" in position or "epochs_done" in position or "iter" in values
                granularity = rows.granularity or ("iter" if phase == "train" and is_mid_epoch else "epoch")
                prefix = "val" if phase == "test" and not self.traits.has_val else phase
                yield RecordBatch(f"{prefix}_{granularity}", normalise(position | values))

    def _with_our_epochs(self, position: Batch) -> Batch:
        """Epochs count from 1. A fraction is rounded up, and kept as `epochs_done`."""
        epochs = position.counts("epoch")
        if self.traits.has_fractions or "epochs_done" in position:
            position |= position.pick({"epochs_done": "epoch"})
            epochs = np.maximum(np.ceil(epochs), 1)
        else:
            epochs = epochs + (self._first_epoch == 0 or self.traits.has_epoch_0)
        return position.assign(epoch=progress(epochs, np.floor(position.counts("max_epoch"))))

    def _with_iter(self, rows: PhasedRows) -> Batch:
        """The train values, and as their `iter` a counter that starts again in each epoch."""
        values = rows.values("train")
        if "iter" in values:
            return values
        if self.traits.step_resets and "step" in rows.shared:
            return values | rows.position.pick({"iter": "step"})
        if self.traits.counts_batches and (key := _batch_key(values)):
            return values | values.pick({"iter": key})
        return values

    def _with_steps(self, records: Sequence[RecordBatch]) -> Iterator[RecordBatch]:
        """An epoch record without a step gets that of the train record before it."""
        train = Interleaved(
            [batch for kind, batch in records if kind.startswith("train") and "step" in batch]
        )
        lacking = [kind.endswith("epoch") and "step" not in batch for kind, batch in records]
        steps = np.append(self._step, train.counts("step"))
        orders = train.column(lambda batch: batch.order) if any(lacking) else np.zeros(0)
        self._step = steps[-1]
        for (kind, batch), lacks_step in zip(records, lacking, strict=True):
            if not lacks_step:
                yield RecordBatch(kind, batch)
                continue
            batch = batch.assign(step=steps[orders.searchsorted(batch.order)])
            for is_first, rows in batch.split(np.isnan(batch["step"])):
                yield RecordBatch(
                    kind, rows.without("step") if is_first else rows.assign(step=whole(rows["step"]))
                )


def _batch_key(values: Batch) -> str | None:
    return next((key for key in BATCH_KEYS if key in values and not np.isnan(values.counts(key)).any()), None)
