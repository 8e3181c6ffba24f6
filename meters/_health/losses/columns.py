"""Sorts a batch's records by what the rules for losses would do with them."""

from collections.abc import Iterator
from functools import cached_property
from itertools import compress, groupby, pairwise

import numpy as np

from meters._health.batch import TRAIN_TYPES, Floats, Indices, KeyFilter, Mask, RecordColumns, rows_in
from meters._health.finding import Position, is_loss
from meters._health.losses.nans import NANS_TO_REPORT, read_counts
from meters._health.losses.rise_context import REWARD_KEYS
from meters.schemas._base import RecordDict
from meters.schemas._patterns import is_gradient_norm


class LossColumns:
    """For some `rows` of a batch, while the main loss is `key` in records of the type `kind`.

    All other indices here are into `rows`. `follows_counts` says that earlier records have counted NaNs.
    """

    def __init__(
        self, batch: RecordColumns, rows: Indices, key: str | None, kind: str | None, *, follows_counts: bool
    ) -> None:
        self._batch, self._rows, self.key, self.kind = batch, rows, key, kind
        self._is_iteration, is_train = batch.of_type("train_iter")[rows], batch.of_type(*TRAIN_TYPES)[rows]
        # Once iteration records have had a loss, only the counts of an epoch record are read.
        self._is_read = self._is_iteration if kind == "train_iter" else is_train
        self._train, self.val_passes = np.flatnonzero(is_train), np.flatnonzero(~is_train)
        self._counts = _NanCounts(batch, rows[is_train], follows_counts=follows_counts)
        self._count_columns: dict[str, Floats] = {}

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

    def counted(self, start: int, stop: int) -> Iterator[tuple[int, dict[str, int]]]:
        """The train records that `NanOnsets` must see, each with the counts of those skipped before it."""
        first, end = self._train.searchsorted([start, stop]).tolist()
        return ((self._train.item(index), skipped) for index, skipped in self._counts.needed(first, end))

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
        if key not in self._count_columns:
            counts = self._count_columns[key] = np.zeros(len(self._rows))
            counts[self._train[self._counts.rows]] = self._counts.of(key)
        return self._count_columns[key]


class _NanCounts:
    """The `nonfinite` of train records. Indices are into `train`."""

    def __init__(self, batch: RecordColumns, train: Indices, *, follows_counts: bool) -> None:
        self.rows = self._needed = np.zeros(0, np.intp)
        self._counts: list[dict[str, int]] = []  # For each of `rows`.
        self._goes_on = np.zeros(len(train), bool)  # An iteration record that counts the keys of the last.
        rows, cells = batch.nonfinite()
        if not len(train) or not (len(rows) or follows_counts):
            return
        indices, is_iteration = train.searchsorted(rows), batch.of_type("train_iter")[train]
        is_train = train.take(indices, mode="clip") == rows
        self.rows = indices[is_train]
        for cell, alike in groupby(compress(cells, is_train.tolist())):
            self._counts += [read_counts(cell)] * len(list(alike))
        later = self.rows[1:]
        has_same_keys = np.array([a is b or a.keys() == b.keys() for a, b in pairwise(self._counts)], bool)
        is_next = (later == self.rows[:-1] + 1) & is_iteration[later] & is_iteration[later - 1]
        self._goes_on[later[has_same_keys & is_next]] = True

        is_needed = ~is_iteration
        is_needed[:2] |= follows_counts
        is_needed[self.rows] = True
        # An onset is dated by the record before it. It is over two records later, as one may end an epoch.
        with_onsets = {key for key in set().union(*self._counts) if not is_gradient_norm(key)}
        onsets = self.rows[[not with_onsets.isdisjoint(counts) for counts in self._counts]]
        for offset in (-1, 1, 2):
            is_needed.put(onsets + offset, True, mode="clip")
        is_needed[:-1] &= ~(self._goes_on[:-1] & self._goes_on[1:])
        self._needed = np.flatnonzero(is_needed)

    def of(self, key: str) -> list[int]:
        """For each of `rows`."""
        return [counts.get(key, 0) for counts in self._counts]

    def needed(self, start: int, stop: int) -> Iterator[tuple[int, dict[str, int]]]:
        if start == stop:
            return
        indices = [*rows_in(self._needed, start, stop - 1).tolist(), stop - 1]
        for previous, index in pairwise([start - 1, *indices]):
            sums = {}
            if self._goes_on[index] and index > previous + 1:
                skipped = self._counts[slice(*self.rows.searchsorted([previous + 1, index]))]
                sums = {key: sum(counts[key] for counts in skipped) for key in skipped[0]}
            yield index, sums


def _without_nans(values: Floats, is_read: Mask) -> Floats:
    return values[is_read & ~np.isnan(values)]
