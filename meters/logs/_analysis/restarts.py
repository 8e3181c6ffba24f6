"""What a log's restarts mean for each of its records. The rule for them is in `_health/restarts`."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from meters._health.batch import TRAIN_TYPES, VAL_TYPES, RecordColumns
from meters._health.restarts.checkpoint import Checkpoint, places_by_step, places_in_epochs
from meters._health.restarts.first_rank import FirstRank
from meters._health.restarts.marks import NO_MARKS, Marks
from meters._health.restarts.rule import Restart, all_restarts
from meters.logs._table.table import Column, Table

_MIN_DOWNTIME = 1.0  # Seconds.
_PASS_TYPES = (*VAL_TYPES, "val_iter", "test_iter")

Batches = Callable[[], Iterable[RecordColumns]]  # Those of one file, anew at each call.


class FileRestarts(NamedTuple):
    number: int  # Of the file.
    start: int  # The `order` of the file's first record.
    restarts: list[Restart]
    ranks: FirstRank
    superseded: list[tuple[int, bool]]  # From each of these records on, whether they are.

    @property
    def attempt_starts(self) -> list[int]:
        return [self.start, *(each.start for each in self.restarts)]

    @property
    def run_starts(self) -> list[int]:
        return [self.start, *(each.start for each in self.restarts if each.is_new_run)]

    def restarts_in(self, batch: RecordColumns) -> list[Restart]:
        ends = (batch.index.item(0), batch.index.item(-1) + 1)
        return self.restarts[
            slice(*(bisect_left(self.restarts, end, key=attrgetter("first_train")) for end in ends))
        ]


class Restarts:
    """Each column has a value for each record, indexed by its `order`."""

    def __init__(self, files: Sequence[FileRestarts], size: int) -> None:
        self.files, self._size = files, size

    @property
    def count(self) -> int:
        return sum(len(file.restarts) for file in self.files)

    @property
    def run_starts(self) -> list[int]:
        """A run begins with each file, and with each restart from the beginning."""
        return [0, *[start for file in self.files for start in file.run_starts][1:]]

    @property
    def attempt(self) -> Column:
        """Counts from 1 in each file."""
        starts = (file.attempt_starts for file in self.files)
        return self._column(
            [(start, count) for file in starts for count, start in enumerate(file, 1)], np.int64
        )

    @cached_property
    def superseded(self) -> Column:
        """A later resume went back to before this record."""
        return self._column([change for file in self.files for change in file.superseded], bool)

    @cached_property
    def in_last_run(self) -> Column:
        """Of its file."""
        changes = (((file.start, False), (file.run_starts[-1], True)) for file in self.files)
        return self._column([change for file in changes for change in file], bool)

    @cached_property
    def current(self) -> Column:
        """In the last run of its file, and not superseded."""
        current: Column = self.in_last_run & ~self.superseded
        return current

    def process_starts(self, run_starts: Table, timed: Table) -> Column:
        """The `order` at which each process began, for leaving out its warm-up.

        A resume that lost no step is no restart. It shows in a train meter's `run_start`, or as a jump in
        `timestamp - elapsed`: the downtime.
        """
        began = timed.numbers("timestamp") - timed.numbers("elapsed")
        jumps = timed.order[np.diff(began, prepend=np.nan) > _MIN_DOWNTIME]
        # Frequent jumps aren't resumes, but meters with different start times.
        jumps = jumps if len(jumps) < len(timed) / 4 else jumps[:0]
        attempts = [start for file in self.files for start in file.attempt_starts]
        announced = run_starts.order[run_starts.has("max_steps") & run_starts.has("step")]
        return np.unique(np.concatenate([np.array(attempts, np.int64), announced, jumps]))

    def _column(self, changes: list[tuple[int, int]] | list[tuple[int, bool]], dtype: type) -> Column:
        """Each value holds from its record until the next change."""
        ends = [*(start for start, _ in changes[1:]), self._size]
        lengths = [end - start for start, end in zip([0, *ends], ends, strict=False)]
        return np.array([value for _, value in changes] or [0], dtype).repeat(lengths)


def find_restarts(file: int, start: int, batches: Batches) -> FileRestarts:
    restarts, ranks = all_restarts(lambda: map(Marks.of, batches()))
    superseded = [(start, False)]
    if not all(each.is_new_run for each in restarts):
        changes = _superseded(batches(), restarts, ranks)
        superseded += sorted(_with_repeated_val_passes(changes, batches, restarts, ranks).items())
    return FileRestarts(file, start, restarts, ranks, superseded)


def stated_restarts(file: FileRestarts, table: Table) -> FileRestarts:
    """Those that an exported table states, since it has no train records to show them."""
    rows = np.flatnonzero(table.files == file.number)
    if file.restarts or not table.has("_attempt")[rows].any():
        return file
    order, is_superseded = table.order[rows], table.numbers("_superseded")[rows] == 1
    attempt = np.fmax(table.numbers("_attempt")[rows], 1)
    # After a resume, the rows that count go on from those before it. In a new run they don't.
    epoch, step = (np.nan_to_num(table.numbers(key)[rows]) for key in ("epoch", "step"))
    kept = np.flatnonzero(~is_superseded)
    epochs, steps = np.diff(epoch[kept]), np.diff(step[kept])
    goes_back = (epochs < 0) | ((epochs == 0) & (steps <= 0))
    new_runs = set(attempt[kept[1:][goes_back & (np.diff(attempt[kept]) != 0)]].tolist())
    nowhere = Checkpoint(math.inf, math.inf)
    restarts = [
        Restart(order.item(row), order.item(row), attempt[row] in new_runs, nowhere)
        for row in np.flatnonzero(np.diff(attempt)) + 1
    ]
    changes = np.flatnonzero(np.diff(is_superseded, prepend=-1))
    superseded = list(zip(order[changes].tolist(), is_superseded[changes].tolist(), strict=True))
    return file._replace(restarts=restarts, superseded=superseded)


def _superseded(
    batches: Iterable[RecordColumns], restarts: list[Restart], ranks: FirstRank
) -> dict[int, bool]:
    """Train records at or past the checkpoint of their run's later resume are, with what follows them."""
    # For the records before each restart, the earliest checkpoints that their run went back to.
    steps, places, epoch_records = np.full((3, len(restarts) + 1), np.inf)
    for index, restart in reversed(list(enumerate(restarts))):
        if not restart.is_new_run:
            steps[index] = min(steps[index + 1], restart.checkpoint.step)
            places[index] = min(places[index + 1], restart.checkpoint.in_epochs)
            epoch_records[index] = min(epoch_records[index + 1], restart.checkpoint.epoch_record)
    firsts = np.array([each.first_train for each in restarts])
    changes, earlier = {each.start: False for each in restarts}, NO_MARKS
    for batch in batches:
        if batch.index[0] > firsts[-1]:
            break
        new = Marks.of(batch).take(batch.of_type(*TRAIN_TYPES) & ranks.followed_in(batch))
        train = earlier.followed_by(new)
        attempts = firsts.searchsorted(train.number, "right")
        is_past = (train.step >= steps[attempts]) | (places_in_epochs(train) >= places[attempts])
        is_past |= places_by_step(train) >= epoch_records[attempts]
        is_past, attempts = is_past[len(earlier.number) :], attempts[len(earlier.number) :]
        rows = np.flatnonzero(np.diff(attempts, prepend=-1) | np.diff(is_past, prepend=-1))
        changes.update(zip(new.number[rows].astype(int).tolist(), is_past[rows].tolist(), strict=True))
        earlier = train.take(slice(-1, None))
    return changes


def _with_repeated_val_passes(
    changes: dict[int, bool], batches: Batches, restarts: list[Restart], ranks: FirstRank
) -> dict[int, bool]:
    """In a loop that logs its val pass just before the epoch record, a resume may write both again.

    No train record lies between the checkpoint and either pass, so `_superseded` can't tell them apart.
    """
    resumes = [each for each in restarts if not each.is_new_run and each.checkpoint.epoch_record < math.inf]
    if not resumes:
        return changes
    columns = [
        (batch.index, places_by_step(marks), marks.step, marks.is_epoch & ranks.followed_in(batch), is_val)
        for batch in batches()
        for marks, is_val in [(Marks.of(batch), batch.of_type(*_PASS_TYPES))]
    ]
    numbers, places, steps, is_epoch, is_val = map(np.concatenate, zip(*columns, strict=True))
    # For each record, the row at which the val records of its step just before it begin.
    goes_on = np.append(False, is_val[:-1] & (steps[:-1] == steps[1:]))
    pass_starts = np.maximum.accumulate(np.where(goes_on, 0, np.arange(len(numbers))))
    firsts, latest = {each.first_train for each in resumes}, dict[float, int]()
    for row in np.flatnonzero(is_epoch).tolist():
        old, latest[places[row]] = latest.get(places[row]), row
        if old is not None and numbers[row] in firsts and goes_on[old] and goes_on[row]:
            changes[int(numbers[pass_starts[old]])] = True
            changes[int(numbers[pass_starts[row]])] = False
    return changes
