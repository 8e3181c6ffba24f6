"""The samples or tokens that a run had trained on at each of its records. NaN is a total that isn't known."""

import re
from typing import NamedTuple

import numpy as np

from meters.logs._analysis.contents import Contents
from meters.logs._analysis.span_counts import row_numbers, summed_spans
from meters.logs._table.table import Column, Floats, Table

COUNTED_UNITS = ("samples", "tokens")

_NOUNS = {"samples": "(samples|examples)", "tokens": "tokens"}
# Other writers' keys: those that can only be a running total, and those that may be one batch's count.
_TOTAL = (
    r"(?i)(.*/)?((n|num|total)_)?((input|train)_)?({0}_(seen|consumed|trained)|(consumed|seen|trained)_{0})"
)
_TOTAL_OR_COUNT = r"(?i)(.*/)?((n|num|total)_)?{0}"


class _Marks(NamedTuple):
    """The train records that give the total, or would if it were known."""

    order: Column
    epoch: Floats
    step: Floats
    is_epoch: Column
    total: Floats


class RunningTotal:
    """For one file. Each of its runs counts from 0, and records that a resume superseded don't count."""

    def __init__(self, file: Contents, unit: str) -> None:
        self._file, train = file, file.table("train_iter", "train_epoch")
        self.obstacle = f"it has no count of {unit}"  # Why totals are missing, if they are.
        self._run_starts = np.array(file.restarts.run_starts)
        self._key: str | None = None  # That of a writer's own total.
        kept = ~file.restarts.superseded[train.order]
        rank = train.numbers("rank")
        # Several ranks repeat each position, so one stands for all, as it does for restarts.
        followed = kept & (np.isnan(rank) | (rank == next(iter(rank[~np.isnan(rank)][:1]), 0)))
        runs, total = self._run_of(train.order), np.full(len(train), np.nan)
        # Our records lose their type in a tracker or an event file, but keep their keys.
        if not (file.files[0].has_typed_records or ("ranks" in train and "time_diff" in train)):
            total = self._stated(train, followed, runs, unit)
            followed &= ~np.isnan(total)
        elif unit in train and f"{unit}_per_sec" in train:  # Without its rate, the key is a median.
            total, self.obstacle = summed_spans(train, unit, kept, followed, runs)
        columns = (train.order, train.numbers("epoch"), train.numbers("step"), train.is_epoch, total)
        self._marks = _Marks(*(column[followed] for column in columns))

    def of(self, table: Table) -> Floats:
        marks, x = self._marks, np.full(len(table), np.nan)
        if not len(marks.order):
            return x
        at = marks.order.searchsorted(table.order).clip(max=len(marks.order) - 1)
        is_mark = marks.order[at] == table.order
        x[is_mark] = marks.total[at[is_mark]]
        others = ~is_mark & ~self._file.restarts.superseded[table.order]
        if others.any():
            x[others] = self._placed(table, others)
        return x

    def _placed(self, table: Table, rows: Column) -> Floats:
        """Val records and other ranks' records go by their step, or else by their place in the file."""
        marks, order = self._marks, table.order[rows]
        epoch, step = table.numbers("epoch")[rows], table.numbers("step")[rows]
        following, runs = marks.order.searchsorted(order), self._run_of(order)
        if "rank" in table and table.kinds[0].startswith("train"):
            return self._at_the_same_position(runs, epoch, step)
        before, after = self._take(following - 1, runs), self._take(following, runs)
        if self._key is None:  # A sum of spans is known only if it starts from 0.
            is_first = before.order < 0
            before.step[is_first], before.total[is_first] = 0, 0 * after.total[is_first]
        with np.errstate(all="ignore"):
            between = before.total + (after.total - before.total) * (step - before.step) / (
                after.step - before.step
            )
        # A val meter without `train=` counts its own steps, so they are believed only if all fit.
        misfits = (step < before.step) | ((step > after.step) & (after.step >= before.step))
        is_train_step = self._key is not None or not misfits.any()
        cases = [
            (step == before.step, before.total),
            (before.is_epoch & (before.epoch == epoch) & (after.epoch != epoch), before.total),
            (step == after.step, after.total),
            (is_train_step & (before.step < step) & (step < after.step), between),
            (after.is_epoch & (after.epoch == epoch), after.total),
            (step == 0, np.zeros(len(step))),
            (is_train_step & (step > before.step), np.full(len(step), np.nan)),  # Past the last count.
        ]
        x: Floats = np.select([when for when, _ in cases], [then for _, then in cases], before.total)
        if self._key is None:
            return x
        # A val record may repeat the total. One that doesn't fit is the size of the val set.
        own = table.numbers(self._key)[rows]
        return np.where((own >= before.total) & ~(own > after.total), own, x)

    def _at_the_same_position(self, runs: Column, epoch: Floats, step: Floats) -> Floats:
        """Ranks don't write in step, so a record's neighbours in the file say nothing."""
        marks = self._marks
        positions = np.concatenate(
            [
                np.array([self._run_of(marks.order), marks.epoch, marks.step]).T,
                np.array([runs, epoch, step]).T,
            ]
        )
        numbers = row_numbers(np.nan_to_num(positions))
        totals = np.full(len(positions), np.nan)
        totals[numbers[: len(marks.order)]] = marks.total
        return totals[numbers[len(marks.order) :]]

    def _take(self, index: Column, runs: Column) -> _Marks:
        """These marks, with blanks for those beyond the run's ends."""
        inside = index.clip(0, len(self._marks.order) - 1)
        exists = (inside == index) & (self._run_of(self._marks.order[inside]) == runs)
        blanks = (-1, np.nan, np.nan, False, np.nan)
        return _Marks(
            *(np.where(exists, each[inside], x) for each, x in zip(self._marks, blanks, strict=True))
        )

    def _run_of(self, order: Column) -> Column:
        return self._run_starts.searchsorted(order, "right")

    def _stated(self, train: Table, followed: Column, runs: Column, unit: str) -> Floats:
        """A running total that another writer logged."""
        steps, keys = train.numbers("step"), train.keys
        for pattern in (_TOTAL, _TOTAL_OR_COUNT):
            for key in filter(re.compile(pattern.format(_NOUNS[unit])).fullmatch, keys):
                total = train.numbers(key)
                rows = followed & np.isfinite(total)
                if _is_cumulative(total[rows], steps[rows], runs[rows], is_named_so=pattern is _TOTAL):
                    self._key, self.obstacle = key, f"most of its records lack {key}"
                    return np.where(rows, total, np.nan)
                self.obstacle = f"its {key} is no running total"
        return np.full(len(train), np.nan)


def _is_cumulative(total: Floats, step: Floats, runs: Column, *, is_named_so: bool) -> bool:
    """A counter that begins again after a resume isn't, and nor is one that stays at 0."""
    within = np.diff(runs) == 0
    rises, steps = np.diff(total)[within], np.diff(step)[within]
    if (rises < 0).any() or not (total > 0).any():
        return False
    if is_named_so:
        return True
    if len(rises) < 1 or not ((rises > 0) | (steps == 0)).all():
        return False
    if not np.nansum(steps) > 0:
        return len(rises) >= 5  # Batches don't grow that often in a row by chance.
    # A batch's count may grow too, but a total grows by about its mean at each step.
    return bool(rises.sum() / np.nansum(steps) * np.nanmax(step) > total.max() / 4)
