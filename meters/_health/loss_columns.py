"""Sorts a batch's records by what the rules for losses would do with them."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from meters._health.batch import TRAIN_TYPES, Batch, Floats, KeyFilter, Mask, Rows, rows_in
from meters._health.finding import Position, is_loss
from meters._health.nans import NANS_TO_REPORT, nonfinite_counts
from meters._health.rise_context import REWARD_KEYS
from meters.schemas._base import RecordDict


class LossColumns:
    """For some `rows` of a batch, while the main loss is `key` in records of the type `kind`.

    All other indices here are into `rows`. `follows_counts` says that earlier records have counted NaNs.
    """

    def __init__(
        self, batch: Batch, rows: Rows, key: str | None, kind: str | None, *, follows_counts: bool
    ) -> None:
        self._batch, self._rows, self.key, self.kind = batch, rows, key, kind
        self._is_iteration, is_train = batch.of_type("train_iter")[rows], batch.of_type(*TRAIN_TYPES)[rows]
        # Once iteration records have had a loss, only the counts of an epoch record are read.
        self._is_read = self._is_iteration if kind == "train_iter" else is_train
        self._train, self.val_passes = np.flatnonzero(is_train), np.flatnonzero(~is_train)
        self._counts = _NanCounts(batch, rows[is_train], follows_counts=follows_counts)

        loss, is_finite = np.zeros(len(rows)), np.zeros(len(rows), bool)
        changes_kind, may_be_nan = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        has_counts = batch.has("nonfinite")[rows]
        for each in batch.keys_where(is_loss, *TRAIN_TYPES):
            numbers, is_given = self._numbers(each), batch.has(each)[rows] & self._is_read
            is_nan = np.isnan(numbers)
            if each == key:
                if (is_zero := (numbers == 0) & ~has_counts).any():  # How Transformers writes a NaN.
                    is_nan |= is_zero & batch.is_null("grad_norm")[rows]
                loss, is_finite = numbers, is_given & ~is_nan
            may_be_nan |= is_given & is_nan & (~has_counts | (self._count_of(each) > 0))
            if kind != "train_iter":
                changes_kind |= is_given if key is None else is_given & self._is_iteration
        if key is None:
            may_be_nan[self._train[self._counts.rows]] = True
        else:  # A finite median may hide NaNs at the end of its span.
            may_be_nan |= self._count_of(key) >= NANS_TO_REPORT

        # Where a stretch ends: one of finite losses, and one of NaNs.
        self.nans = np.flatnonzero(may_be_nan | changes_kind)
        self.recoveries = np.flatnonzero(is_finite | changes_kind)
        self.finite = np.flatnonzero(is_finite)
        self.values = loss[self.finite]
        self.peaks = (
            np.fmax(self.values, self._numbers("loss_max")[self.finite]) if key == "loss" else self.values
        )

    def at(self, index: int, wanted: KeyFilter) -> tuple[Position, RecordDict]:
        row = self._rows.item(index)
        return self._batch.position(row), self._batch.record(row, wanted)

    def last_train_position(self, start: int, stop: int) -> Position | None:
        train = rows_in(self._train, start, stop)
        return self._batch.position(self._rows.item(train[-1])) if len(train) else None

    def last_finite(self, key: str, start: int, stop: int) -> tuple[Position, float] | None:
        """The last value of a secondary loss that shows it to be finite."""
        values = self._numbers(key)[start:stop]
        is_whole = self._is_iteration[start:stop] | (self._count_of(key)[start:stop] == 0)
        for index in np.flatnonzero(~np.isnan(values) & self._is_read[start:stop] & is_whole)[-1:].tolist():
            return self._batch.position(self._rows.item(start + index)), values.item(index)
        return None

    def rates(self, start: int, stop: int) -> Floats:
        return _without_nans(self._rates[start:stop], self._is_read[start:stop])

    def rewards(self, start: int, stop: int) -> Floats:
        return _without_nans(self._rewards[start:stop], self._is_read[start:stop])

    def counted(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The train records that `NanOnsets` must see, each with the number of records that it stands for."""
        first, end = self._train.searchsorted([start, stop]).tolist()
        return ((self._train.item(index), times) for index, times in self._counts.needed(first, end))

    @cached_property
    def _rates(self) -> Floats:
        return self._numbers("lr")

    @cached_property
    def _rewards(self) -> Floats:
        rewards = np.full(len(self._rows), np.nan)
        for key in REWARD_KEYS if self._batch.keys_where(REWARD_KEYS.__contains__, *TRAIN_TYPES) else ():
            rewards = np.where(np.isnan(rewards), self._numbers(key), rewards)
        return rewards

    def _numbers(self, key: str) -> Floats:
        return self._batch.numbers(key)[self._rows]

    def _count_of(self, key: str) -> Floats:
        counts = np.zeros(len(self._rows))
        if len(self._counts.rows):
            counts[self._train[self._counts.rows]] = self._counts.of(key)
        return counts


class _NanCounts:
    """The `nonfinite` of train records. Indices are into `train`."""

    def __init__(self, batch: Batch, train: Rows, *, follows_counts: bool) -> None:
        self.rows = self._needed = np.zeros(0, np.intp)
        self._repeats = np.zeros(len(train), bool)  # An iteration record with the counts of the one before.
        rows, cells = batch.nonfinite()
        if not len(rows) and not follows_counts:
            return
        is_kept, is_iteration = np.isin(rows, train), batch.of_type("train_iter")[train]
        self.rows = train.searchsorted(rows[is_kept])
        counts = np.fromiter(cells, object, len(cells))[is_kept]
        later = self.rows[1:]
        is_same = (later == self.rows[:-1] + 1) & is_iteration[later] & is_iteration[later - 1]
        self._repeats[later[is_same & (counts[1:] == counts[:-1])]] = True
        is_new = ~self._repeats[self.rows]
        self._distinct = [nonfinite_counts({"nonfinite": each}) for each in counts[is_new]]
        self._distinct_of_row = np.cumsum(is_new) - 1

        # A count is compared with the record before. It is over two records later, as one may end an epoch.
        is_needed = ~is_iteration
        is_needed[:2] = True
        is_needed[np.add.outer(self.rows, [-1, 0, 1, 2]).clip(0, len(train) - 1)] = True
        is_needed[:-1] &= ~(self._repeats[:-1] & self._repeats[1:])
        self._needed = np.flatnonzero(is_needed)

    def of(self, key: str) -> Floats:
        """For each of `rows`."""
        counts: Floats = np.array([each.get(key, 0) for each in self._distinct], float)[self._distinct_of_row]
        return counts

    def needed(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        previous = start - 1
        for index in (*rows_in(self._needed, start, stop - 1).tolist(), stop - 1) if start < stop else ():
            yield index, index - previous if self._repeats[index] else 1
            previous = index


def _without_nans(values: Floats, is_read: Mask) -> Floats:
    return values[is_read & ~np.isnan(values)]
