"""The one rule for restarts. Tables, summaries, plots, the health rules, `watch` and `compare` all use it.

A restart is a train record whose position goes back or repeats, or the first one after a `run_start` that
begins the training again. If it is at the beginning, it starts a new run. Otherwise it is a resume, which
discards the earlier records at or past its position.

The rule takes a log in pieces. Two of its verdicts depend on later records: whether repeats are so common
that they mean several writers, and how long the new attempt's log period is. It gives those by the records so
far, and `is_revised` tells when later ones have overturned one.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from meters._health.batch import TRAIN_TYPES, Floats, Indices, Mask
from meters._health.finding import Position
from meters._health.restarts.checkpoint import Checkpoint, checkpoints_at
from meters._health.restarts.first_rank import FirstRank
from meters._health.restarts.marks import EPOCH, NO_MARKS, OTHER_START, TRAIN_START, Mark, Marks, mark_of
from meters._health.windows import SortedWindows
from meters.schemas._base import RecordDict

_EARLY = 1.5  # A run's first record is at most this many log periods in.
_STRIDES = 64  # The usual log period is the median of this many.
_MAX_WAITING = 128  # Records that `add_record` collects, while none of them can be a restart.


class Restart(NamedTuple):
    start: int  # The number of the attempt's first record, such as a `run_start` or an initial val pass.
    first_train: int  # That of its first train record.
    is_new_run: bool
    checkpoint: Checkpoint


class Hindsight(NamedTuple):
    """What an earlier pass over a log learned from its later records."""

    records: int = 0
    repeats_are_resumes: bool = False
    is_new_run: Mapping[int, bool] = {}  # By `first_train`.


class RestartRule:
    """For one file."""

    def __init__(self, hindsight: Hindsight | None = None) -> None:
        self.ranks = FirstRank()
        self._hindsight = hindsight or Hindsight()
        self._earlier = NO_MARKS  # The few records that the next piece is compared with.
        self._first = NO_MARKS  # The first train record.
        self._strides = np.zeros(0)  # The latest distances between log points.
        self._records = self._pairs = self._repeats = 0  # Pairs are of consecutive train records.
        self._verdicts_on_repeats: set[bool] = set()
        self._unsettled: Restart | None = None  # It is the last train record, so its log period is a guess.
        self.corrections: dict[int, bool] = {}  # The `is_new_run` of restarts for which that was wrong.
        self._waiting: list[Mark] = []
        self._last_train: Mark | None = None  # None after a `run_start`.

    @property
    def has_misjudged_repeats(self) -> bool:
        return (not self._repeats_are_resumes()) in self._verdicts_on_repeats

    def is_revised(self) -> bool:
        """Whether a verdict was wrong. A new rule with `hindsight()` gives the right ones."""
        self._add_waiting()
        return self.has_misjudged_repeats or bool(self.corrections)

    def hindsight(self) -> Hindsight:
        is_new_run = {**self._hindsight.is_new_run, **self.corrections}
        return Hindsight(self._records, self._repeats_are_resumes(), is_new_run)

    def add_record(self, number: int, record: RecordDict, position: Position) -> Restart | None:
        """The same as `add`, which is called only where the record isn't plainly ahead of the last."""
        self._waiting.append(mark := mark_of(number, record, position))
        may_restart = False
        if record["_type"] == "run_start":
            self._last_train = None
        elif record["_type"] in TRAIN_TYPES and self.ranks.follows(number, record):
            may_restart = self._last_train is None or not _is_ahead(self._last_train, mark)
            self._last_train = mark
        if may_restart or len(self._waiting) >= _MAX_WAITING:
            return next(iter(self._add_waiting()), None)
        return None

    def add(self, new: Marks) -> list[Restart]:
        """The restarts among the next records."""
        self._records = int(new.number[-1]) + 1
        every = self._earlier.followed_by(new)
        is_followed = self.ranks.followed(every.number, every.rank, every.role <= EPOCH)
        rows = np.flatnonzero(is_followed & (every.role <= EPOCH))
        train = every.take(rows)
        known = int(train.number.searchsorted(new.number[0]))
        restarts = []
        if known < len(rows):
            self._first = self._first if known else train.take(np.zeros(1, np.intp))
            restarts = self._find(every, rows, train, known, _announced_steps(every, rows, is_followed))
        self._earlier = every.take(_rows_to_keep(every, rows, is_followed))
        return restarts

    def _add_waiting(self) -> list[Restart]:
        waiting, self._waiting = self._waiting, []
        return self.add(Marks(*np.array(waiting, float).T)) if waiting else []

    def _find(
        self, every: Marks, rows: Indices, train: Marks, known: int, announced: Floats
    ) -> list[Restart]:
        """`train` is `every` at `rows`. Its first `known` records came with an earlier piece."""
        first = max(known, 1)
        before, now = train.take(slice(-1)), train.take(slice(1, None))
        repeats = _repeats(before, now)[first - 1 :]
        is_restart = _goes_back(before, now)[first - 1 :] | self._resumes_among(repeats)
        is_restart |= repeats & ~np.isnan(announced[first:])
        # Where all ranks write, a `run_start` may be that of a slower one.
        may_be_new = (announced[first:] == 0) & np.isnan(train.rank[first:])
        found = np.flatnonzero(is_restart | may_be_new) + first

        distance = _distance_into_run(train)
        strides = np.append(distance[1:] - distance[:-1], np.nan)
        if known:
            self._settle(distance[known - 1], strides[known - 1])
        restarts = []
        if len(found):
            periods = self._log_periods(strides, found, first - 1)
            is_new, is_sure = self._are_new_runs(train.take(found), announced[found], periods)
            kept = is_restart[found - first] | (is_new & is_sure)
            restarts = _describe(every, rows, train, found[kept], is_new[kept])
            restarts = [with_verdicts(each, self._hindsight.is_new_run) for each in restarts]
            if found[-1] == len(rows) - 1 and kept[-1] and not is_sure[-1]:
                self._unsettled = restarts[-1]
        later = strides[first - 1 :]
        self._strides = np.append(self._strides, later[later > 0])[-_STRIDES:]
        return restarts

    def _resumes_among(self, repeats: Mask) -> Mask:
        count = int(np.count_nonzero(repeats))
        self._pairs, self._repeats = self._pairs + len(repeats), self._repeats + count
        if not count:
            return repeats
        verdict = self._repeats_are_resumes()
        self._verdicts_on_repeats.add(verdict)
        return repeats & verdict

    def _repeats_are_resumes(self) -> bool:
        """They are, unless over a third of the records repeat, as with several writers."""
        if self._records <= self._hindsight.records:
            return self._hindsight.repeats_are_resumes
        return self._repeats <= max(self._pairs / 3, self._pairs == 2)

    def _log_periods(self, strides: Floats, found: Indices, first: int) -> Floats:
        """For each restart, the distance to the next record; or else the usual one, or 0."""
        is_stride = strides[first:] > 0
        seen = np.append(self._strides, strides[first:][is_stride])
        ends = len(self._strides) + np.cumsum(is_stride)[found - first - 1]
        usual = np.where(ends > 0, SortedWindows.of(seen, ends, _STRIDES).median(), 0.0)
        return np.where(strides[found] > 0, strides[found], usual)

    def _are_new_runs(self, restarts: Marks, announced: Floats, periods: Floats) -> tuple[Mask, Mask]:
        """Whether each is at the beginning, and whether that holds for any log period."""
        distance, first = _distance_into_run(restarts), _distance_into_run(self._first)
        # A run from the beginning would have written the file's first iteration record again, before this.
        has_left_out_records = restarts.is_epoch & ~self._first.is_epoch & (restarts.step >= self._first.step)
        # A new meter announces step 0 also when it takes up a run, but then its position is further on.
        is_announced = (announced == 0) & (restarts.is_epoch | ~(restarts.iteration > restarts.step))
        is_resume = (restarts.epoch > 1) | (announced > 0) | (has_left_out_records & ~is_announced)
        is_first = is_announced | np.isnan(distance) | ((distance <= first) & (first <= 1))
        return ~is_resume & (is_first | (distance <= _EARLY * periods)), is_resume | is_first

    def _settle(self, distance: float, period: float) -> None:
        restart, self._unsettled = self._unsettled, None
        if restart is not None and period > 0 and (distance <= _EARLY * period) != restart.is_new_run:
            self.corrections[restart.first_train] = not restart.is_new_run


def all_restarts(pieces: Callable[[], Iterable[Marks]]) -> tuple[list[Restart], FirstRank]:
    """The final verdicts on a whole file, and the rank that they follow. `pieces` may be called twice."""
    rule = RestartRule()
    restarts = [restart for marks in pieces() for restart in rule.add(marks)]
    if rule.has_misjudged_repeats:
        rule = RestartRule(rule.hindsight()._replace(is_new_run={}))
        restarts = [restart for marks in pieces() for restart in rule.add(marks)]
    return [with_verdicts(each, rule.corrections) for each in restarts], rule.ranks


def with_verdicts(restart: Restart, is_new_run: Mapping[int, bool]) -> Restart:
    return restart._replace(is_new_run=is_new_run.get(restart.first_train, restart.is_new_run))


def _goes_back(before: Marks, now: Marks) -> Mask:
    same_epoch = (now.epoch == before.epoch) | (np.isnan(now.epoch) & np.isnan(before.epoch))
    # A step-based run may log an epoch record now and then, and continue the same epoch after it.
    earlier = np.append(np.nan, before.iteration)[:-1]
    went_back = np.diff(before.step, prepend=np.nan) < 0  # Then `earlier` is of the attempt before.
    goes_on = before.is_epoch & (now.step > before.step) & (went_back | ~(now.iteration <= earlier))
    back = (now.epoch < before.epoch) | (same_epoch & (now.iteration < before.iteration) & ~goes_on)
    # Transformers' epoch may fall while its step rises, so there the step decides.
    back = np.where(
        np.isnan(now.epochs_done), back, (now.epochs_done < before.epochs_done) & np.isnan(now.step)
    )
    result: Mask = back | (now.step < before.step)
    return result


def _repeats(before: Marks, now: Marks) -> Mask:
    """Whether the loss of the same step, or of the same epoch, is written again."""
    is_same = np.where(
        now.is_epoch, (now.epoch == before.epoch) & ~(now.step > before.step), now.step == before.step
    )
    result: Mask = is_same & (now.role == before.role) & (now.loss == before.loss)
    return result


def _is_ahead(before: Mark, now: Mark) -> bool:
    """A shortcut for most records: with no count lower and one higher, it can't go back or repeat."""
    _, role, _, step, epoch, iteration, epochs_done, _ = now
    _, last_role, _, last_step, last_epoch, last_iteration, last_epochs_done, _ = before
    if step < last_step or epoch < last_epoch or epochs_done < last_epochs_done:
        return False
    if iteration < last_iteration and not epoch > last_epoch:
        return False
    if role != last_role or step > last_step:
        return True
    return epoch != last_epoch if role == EPOCH else step != last_step


def _distance_into_run(train: Marks) -> Floats:
    """In iterations, or else steps or epochs; and NaN for an epoch record. Only the first epoch's matter."""
    distance = np.where(np.isnan(train.iteration), train.step, train.iteration)
    distance = np.where(np.isnan(distance), train.epochs_done, distance)
    distance[train.is_epoch] = np.nan
    return distance


def _announced_steps(every: Marks, rows: Indices, is_followed: Mask) -> Floats:
    """For each train record, the step of a train meter's `run_start` since the last one."""
    starts = np.flatnonzero(_starts_training(every) & is_followed)
    announced = np.full(len(rows) + 1, np.nan)
    announced[rows.searchsorted(starts)] = every.step[starts]
    return announced[:-1]


def _starts_training(marks: Marks) -> Mask:
    # Earlier releases don't mark a train meter's `run_start`. A val meter's is followed by a val record.
    is_before_training = np.append(marks.role[1:] <= EPOCH, False)
    result: Mask = (marks.role == TRAIN_START) | ((marks.role == OTHER_START) & is_before_training)
    return result


def _may_open_attempt(marks: Marks) -> Mask:
    result: Mask = (marks.role == TRAIN_START) | (marks.role == OTHER_START) | (marks.step == 0)
    return result


def _describe(every: Marks, rows: Indices, train: Marks, found: Indices, is_new: Mask) -> list[Restart]:
    last, first, step = rows[found - 1], rows[found], every.step
    # A `run_start` or an initial val pass may precede an attempt's train records.
    is_evaluated = (step[first - 1] == step[first]) & (step[first] < step[last])
    opens = np.append(np.flatnonzero(_may_open_attempt(every)), len(step))
    starts = np.minimum(opens[opens.searchsorted(last, "right")], first - is_evaluated)
    numbers = (every.number[each].astype(int).tolist() for each in (starts, first))
    return list(map(Restart, *numbers, is_new.tolist(), checkpoints_at(train, found)))


def _rows_to_keep(every: Marks, rows: Indices, is_followed: Mask) -> Indices:
    """The last two train records, and those after them that can bear on the next one."""
    after, last = int(rows[-1]) + 1 if len(rows) else 0, len(every.number) - 1
    kept = {*rows[-2:].tolist(), last}
    if after < last:
        later = every.take(slice(after, None))
        opens = np.flatnonzero(_may_open_attempt(later))
        starts = np.flatnonzero(_starts_training(later) & is_followed[after:])
        # Each with the record after it, which says whose `run_start` it is.
        kept |= {min(after + row + each, last) for row in (*opens[:1], *starts[-1:]) for each in (0, 1)}
    return np.array(sorted(kept), np.intp)
