"""A run's progress, and its status: whether it is finished, running or stopped."""

import math
from collections import deque
from statistics import median
from typing import Literal

import numpy as np

from meters._health.batch import Indices, Mask, RecordColumns, first_of, whole_numbers
from meters._health.finding import ActiveFinding, Position, finite_number
from meters._health.total import DistanceToTotal, starts_training
from meters.schemas._base import RecordDict

Status = Literal["crashed", "hung", "diverged", "finished", "running", "stopped", "ended"]

_MIN_STALE = 600.0
_STALE_WITHOUT_TIMES = 3600.0  # Seconds, for a log without timestamps.
_MAX_GAPS = 500
_KEYS = frozenset(
    {
        "_type",
        "_v",
        "timestamp",
        "dt",
        "elapsed",
        "eta",
        "epochs_done",
        "error",
        "finished",
        "max_steps",
        "config",
        "is_best",
    }
)


def reads(key: str) -> bool:
    return key in _KEYS


class RunProgress:
    def __init__(self) -> None:
        self.position = Position()
        self.train: RecordDict = {}  # The last train record.
        self.time: float | None = None  # Of the last record.
        self.error: str | None = None
        self.has_run_start = self.has_run_end = False
        self._is_tracked = False  # By W&B or MLflow, which write an end unless the run is killed.
        self._total = DistanceToTotal()
        self._start: Position | None = None  # Of a `run_start` whose attempt has reached no log point yet.
        self._is_start_of_training = False
        self._last_step: int | None = None  # From `run_end`.
        self._finished: bool | None = None  # Likewise.
        # The last val pass, if it was no best and no log point has followed it; and the step before it.
        self._no_best: Position | None = None
        self._step_before_no_best = 0
        self._gaps: deque[float] = deque(maxlen=_MAX_GAPS)

    def add(self, record: RecordDict, position: Position) -> None:
        self._add_time(record, position)
        self._add_position(record, position)

    def skip(self, batch: RecordColumns, rows: Indices) -> int:
        """Passes these rows, none of which starts or ends a run, or the first few. Returns how many."""
        is_train = batch.of_type(*(kind for kind in batch.types if kind.startswith("train")))[rows]
        if not self.train or self._finished is not None:  # Then any train record matters.
            count = first_of(np.flatnonzero(is_train), len(rows))
            rows, is_train = rows[:count], is_train[:count]
        if len(rows):
            self._add_times(batch, rows, is_train)
            for row in _rows_that_last(batch, rows, is_train):
                self._add_position(batch.record(row, reads), batch.position(row))
        return len(rows)

    def _add_position(self, record: RecordDict, position: Position) -> None:
        kind = record["_type"]
        if kind.startswith("train"):
            self._add_train(record, position)
        elif kind == "run_start":
            self._add_start(record, position)
        elif kind == "run_end":
            self.has_run_end, self._last_step = True, position.step
            self.error = self.error or (str(record["error"]) if record.get("error") else None)
            if type(record.get("finished")) is bool:
                self._finished = record["finished"]
        else:
            if kind == "val_epoch":
                self._no_best = position if record.get("is_best") is False else None
                self._step_before_no_best = self.position.step or 0
            if not self._is_start_of_training:
                self._start = None
            if not self.train:
                self.position = position

    def _add_time(self, record: RecordDict, position: Position) -> None:
        kind, time = record["_type"], finite_number(record.get("timestamp"))
        if time is not None:
            if self.time is not None and kind != "run_start" and time > self.time:
                self._gaps.append(time - self.time)
            self.time = time
        elif (dt := finite_number(record.get("dt"))) and kind == "train_iter":
            iterations = (position.step or position.iter or 0) - (
                self.position.step or self.position.iter or 0
            )
            self._gaps.append(dt * max(iterations, 1))

    def _add_times(self, batch: RecordColumns, rows: Indices, is_train: Mask) -> None:
        """`_add_time` for many records."""
        times, gaps = batch.numbers("timestamp")[rows], np.full(len(rows), np.nan)
        timed = np.flatnonzero(~np.isnan(times))
        if len(timed):
            waits = times[timed] - np.append(np.nan if self.time is None else self.time, times[timed[:-1]])
            gaps[timed], self.time = np.where(waits > 0, waits, np.nan), float(times[timed[-1]])
        if len(timed) < len(rows):
            train = rows[is_train]
            steps = np.nan_to_num(whole_numbers(batch.numbers("step")[train]))
            counts = np.where(steps != 0, steps, np.nan_to_num(batch.numbers("iter")[train]))
            iterations = np.diff(counts, prepend=self.position.step or self.position.iter or 0)
            dt = batch.numbers("dt")[train]
            by_dt = np.isnan(times[is_train]) & batch.of_type("train_iter")[train] & (dt != 0)
            gaps[np.flatnonzero(is_train)[by_dt]] = (dt * np.maximum(iterations, 1))[by_dt]
        self._gaps.extend(gaps[~np.isnan(gaps)][-_MAX_GAPS:].tolist())

    def _add_train(self, record: RecordDict, position: Position) -> None:
        # A trainer may write its last records after the user's own `close(finished=)`.
        steps_since = (position.step or 0) - (self._last_step or 0)  # 1, if that left an iteration open.
        is_after_close = self._finished is not None and not self._start and steps_since in (0, 1)
        if not is_after_close:
            self.has_run_end, self.error, self._finished = False, None, None
        if record["_type"] == "train_iter" or position.epoch != self.position.epoch:
            self._no_best = None
        self.position, self.train, self._start = position, record, None
        self._total.add_train(record, position)

    def _add_start(self, record: RecordDict, position: Position) -> None:
        self._total.add_start(record)
        self.has_run_start = True
        self._is_tracked = self._is_tracked or ("config" in record and "_v" not in record)
        if self._start is None or self.has_run_end or starts_training(record):
            self._start, self._is_start_of_training = position, starts_training(record)
        if self.has_run_end:
            self.has_run_end, self.error = False, None

    @property
    def silent_start(self) -> Position | None:
        """Where the last attempt began, if it set out to train but has reached no log point."""
        has_done_nothing = self._start and self.has_run_end and self._last_step == self._start.step
        return None if has_done_nothing and self._finished is not False else self._start

    @property
    def end(self) -> Position:
        """The final position. `run_end` may be some steps after the last log point."""
        position = self.silent_start or self.position
        is_later = self.has_run_end and (self._last_step or 0) > (position.step or 0)
        return position._replace(step=self._last_step) if is_later else position

    @property
    def eta(self) -> float | None:
        return self._total.eta

    @property
    def fraction_done(self) -> float | None:
        return self._total.fraction_done

    def default_stale(self) -> float:
        """Seconds without a record until the run counts as over. Allows for a val pass or a checkpoint."""
        if not self._gaps:
            return _STALE_WITHOUT_TIMES
        usual = median(self._gaps)
        # Leaves out the downtime before a resume.
        longest = max(gap for gap in self._gaps if gap <= max(1000 * usual, usual))
        return (
            max(_MIN_STALE, 20 * usual, 3 * longest)
            if self.time is not None
            else max(_STALE_WITHOUT_TIMES, 20 * usual)
        )

    def status(self, age: float | None, stale: float | None) -> Status:
        """Unless `Monitor` has a worse one. `age` is infinite if another run has followed."""
        if self.has_run_end:
            return "finished" if self._has_ended_as_meant() else "stopped"
        if self._start is None and self._is_complete():
            return "finished"
        if age is not None and age != math.inf and age < (self.default_stale() if stale is None else stale):
            return "running"
        if self._start is not None:
            return "stopped"
        if not self.has_run_start and self._is_at_last_log_point():
            return "finished"
        return "stopped" if self._total.is_known or self._is_tracked else "ended"

    def stopped(self) -> ActiveFinding:
        """The finding that goes with the status `stopped`."""
        end, total = self.end, self._total.total_steps()
        if end.step is not None and total is not None and end.step < total:
            return ActiveFinding("stopped", None, end, f" of {total:,}")
        if end.epoch is None or not end.max_epoch:
            return ActiveFinding("stopped", None, end, "")
        if end.step is None:
            return ActiveFinding("stopped", None, end._replace(iter=None), f" of {end.max_epoch:,}")
        return ActiveFinding("stopped", None, end, f", in epoch {end.epoch:,} of {end.max_epoch:,}")

    def _has_ended_as_meant(self) -> bool:
        if self._finished is not None:
            return self._finished
        if not self._total.is_known:
            return True
        start = self.silent_start
        if start is not None and start.is_before(self.position):
            return False
        return self._has_stopped_early() or self._total.is_reached_at(self.end.step or 0)

    def _has_stopped_early(self) -> bool:
        """Whether a val pass that was no best came after the last step. Its `step` may count its batches."""
        if self._no_best is None:
            return False
        return not (self._step_before_no_best <= (self._no_best.step or 0) < (self.end.step or 0))

    def _is_complete(self) -> bool:
        """Whether the run reached its total. An ETA may round to 0 early, so wait for any `run_end`."""
        position = self.position
        expects_run_end = self.has_run_start and self.train.get("_type") == "train_iter"
        return (self.fraction_done or 0) >= 1 and not (
            self._total.is_by_eta and expects_run_end and position.iter != position.epoch_iters
        )

    def _is_at_last_log_point(self) -> bool:
        """For logs whose length only the ETA gives: whether it is less than the time between records."""
        _, epoch, _, max_epoch, epoch_iters, _ = self.position
        is_short = epoch != max_epoch or epoch_iters or self._total.is_epoch_cut_short()
        if self.eta is None or not self._gaps or (max_epoch and is_short):
            return False
        return self.eta < median(self._gaps)


def _rows_that_last(batch: RecordColumns, rows: Indices, is_train: Mask) -> list[int]:
    """Those that leave a trace in the state. Adding only these gives the same as adding all."""
    train = rows[is_train]
    log_points = train[batch.of_type("train_iter")[train]]
    kept = [train[:1], train[-1:], log_points[-2:], rows[~is_train][-1:]]
    for last_val in rows[batch.of_type("val_epoch")[rows]][-1:]:
        kept += [np.array([last_val]), train[train < last_val][-1:]]
    epochs = np.fmax(batch.numbers("epoch")[train], -1)
    for last_of_epoch in np.flatnonzero(epochs[1:] != epochs[:-1])[-1:]:
        kept += [
            train[last_of_epoch : last_of_epoch + 2],
            log_points[log_points <= train[last_of_epoch]][-1:],
        ]
    return sorted(set(np.concatenate(kept).tolist()))
