"""The rules for speed, memory and stragglers. They find what is wrong, but never change a run's status."""

import numpy as np

from meters._health.batch import TRAIN_TYPES, Indices, Mask, RecordColumns, first_of
from meters._health.finding import ActiveFinding, Position, finite_number
from meters._health.progress import RunProgress
from meters._health.resources import memory, straggler
from meters._health.resources.data_bound import DataBoundRule
from meters._health.resources.slowdown import SlowdownRule
from meters._health.restarts.checkpoint import Checkpoint
from meters._health.total import starts_training
from meters.schemas._base import RecordDict


class ResourceRules:
    """For one run. With `progress`, `add` reports growing memory too."""

    def __init__(self, progress: RunProgress | None = None) -> None:
        self._progress = progress
        self._has_iterations = False
        self._straggler = straggler.StragglerRule()
        self._start_process()

    @staticmethod
    def reads(key: str) -> bool:
        return key in ("_v", "time_diff", "max_steps") or memory.reads(key) or straggler.reads(key)

    @property
    def step_time(self) -> float | None:
        return self._slowdown.step_time

    def add(self, record: RecordDict, position: Position, *, is_followed: bool = True) -> list[ActiveFinding]:
        if is_followed and record["_type"] in TRAIN_TYPES:
            return self._add_speed_and_memory(record, position) + self._straggler.add(position, record)
        if is_followed and record["_type"] == "run_start":
            self._start_process()
            if starts_training(record):  # The new attempt may run on other machines.
                self._straggler = straggler.StragglerRule()
        return []

    def add_batch(self, batch: RecordColumns, start: int, stop: int, is_followed: Mask) -> None:
        rows = np.flatnonzero((batch.of_type(*TRAIN_TYPES, "run_start") & is_followed)[start:stop]) + start
        first = 0
        for index in np.flatnonzero(batch.of_type("run_start")[rows]).tolist():
            self._add_train_rows(batch, rows[first:index])
            self.add(batch.record(rows.item(index), self.reads), Position())
            first = index + 1
        self._add_train_rows(batch, rows[first:])

    def resume(self, checkpoint: Checkpoint) -> None:
        """These findings describe the run as it is now, so none outlasts a restart."""
        self._start_process()
        self._straggler = straggler.StragglerRule()

    def current(self) -> list[ActiveFinding]:
        found = (
            self._slowdown.current(),
            self._data_bound.finding,
            self._memory.current(),
            self._straggler.finding,
        )
        return [each for each in found if each]

    def _start_process(self) -> None:
        self._slowdown, self._data_bound, self._memory = (
            SlowdownRule(),
            DataBoundRule(),
            memory.MemoryGrowthRule(),
        )
        self._timed = 0  # Records with a time.

    def _add_speed_and_memory(self, record: RecordDict, position: Position) -> list[ActiveFinding]:
        """Times and memory come from iteration records, or in a log with none, from epoch records."""
        is_iteration = record["_type"] == "train_iter"
        if self._has_iterations and not is_iteration:
            return []
        self._has_iterations = is_iteration
        found, dt = [], finite_number(record.get("dt", record.get("time_diff")))
        if dt is not None and (
            is_iteration or "_v" in record
        ):  # Other tools' epoch records hold no mean time.
            self._timed += 1
            if self._timed > 1 and dt > 0:  # The first record holds the warm-up.
                found.append(self._slowdown.add(self._timed, position, dt, record))
                if (wait := finite_number(record.get("dt_data"))) is not None:
                    found.append(self._data_bound.add(self._timed, position, dt, wait))
        return [*filter(None, found), *self._memory.add(position, record, self._progress)]

    def _add_train_rows(self, batch: RecordColumns, rows: Indices) -> None:
        """`add` for many train records."""
        if not len(rows):
            return
        self._straggler.add_batch(batch, rows)
        is_read = batch.of_type("train_iter")[rows]
        if not self._has_iterations:
            self._has_iterations = bool(is_read.any())
            is_read[: first_of(np.flatnonzero(is_read), len(rows))] = True
        rows = rows[is_read]
        self._memory.add_batch(batch, rows)
        dt = np.where(batch.has("dt")[rows], batch.numbers("dt")[rows], batch.numbers("time_diff")[rows])
        is_timed = ~np.isnan(dt) & (batch.of_type("train_iter")[rows] | batch.has("_v")[rows])
        counts = self._timed + np.cumsum(is_timed)
        self._timed += int(np.count_nonzero(is_timed))
        is_judged = is_timed & (counts > 1) & (dt > 0)
        for rule in (self._slowdown, self._data_bound):
            rule.add_batch(batch, rows[is_judged], counts[is_judged], dt[is_judged])
