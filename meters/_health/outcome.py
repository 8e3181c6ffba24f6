"""The rules that decide a run's status: its progress, its losses and its stalls."""

import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meters._display import display_text
from meters._health import progress, stalls
from meters._health.batch import TRAIN_TYPES, VAL_TYPES, Mask, RecordColumns, next_row, skip_or_add
from meters._health.finding import ActiveFinding, Finding, Position
from meters._health.losses import rules as losses
from meters._health.progress import RunProgress, Status
from meters._health.restarts.checkpoint import Checkpoint
from meters.schemas._base import RecordDict

_MAX_SPIKES = 20


class Health(NamedTuple):
    """How a run stands. `Log.check` gives one."""

    status: Status
    """`"crashed"`, `"hung"`, `"diverged"`, `"finished"`, `"running"`, `"stopped"` or `"ended"`."""
    findings: list[Finding]
    """In the order of their beginnings."""

    def __str__(self) -> str:
        return "\n".join([self.status, *(f"  {display_text(finding.message)}" for finding in self.findings)])


def _reads_for_progress(key: str) -> bool:
    return progress.reads(key) or key in stalls.KEYS


class OutcomeRules:
    """For one run."""

    def __init__(self) -> None:
        self.progress, self.losses = RunProgress(), losses.LossRules()
        self._spikes: deque[ActiveFinding] = deque(maxlen=_MAX_SPIKES)
        self._stalls = stalls.StallRule()
        self._steps_start_again = False  # As with a new meter. Then only the epochs order the findings.

    @staticmethod
    def reads(key: str) -> bool:
        return _reads_for_progress(key) or losses.reads(key)

    def add(self, record: RecordDict, position: Position, *, is_followed: bool = True) -> list[ActiveFinding]:
        """Returns the findings that are new with this record. Not a stall: `Alerts` tells of that itself."""
        kind, had_crashed = record["_type"], self.progress.error
        self._add_progress(record, position, is_followed=is_followed)
        if not is_followed:
            return []
        if kind in TRAIN_TYPES:
            return self._keep_spikes(self.losses.add_train(record, position))
        if kind in VAL_TYPES:
            return self._keep_spikes(self.losses.add_val(record, position))
        return [self._crash(self.progress.error)] if self.progress.error and not had_crashed else []

    def add_batch(self, batch: RecordColumns, start: int, stop: int, is_followed: Mask) -> None:
        events = np.flatnonzero(batch.of_type("run_start", "run_end", "stall")[start:stop]) + start

        def add(row: int) -> None:
            record = batch.record(row, _reads_for_progress)
            self._add_progress(record, batch.position(row), is_followed=is_followed.item(row))

        def skip(start: int, stop: int) -> int:
            stop = start if self._stalls.is_open else next_row(events, start, stop)
            rows = np.flatnonzero(is_followed[start:stop]) + start
            if len(rows) and (count := self.progress.skip(batch, rows)) < len(rows):
                stop = rows.item(count)
            if stop > start:
                self._stalls.add_other(batch.record(stop - 1, _reads_for_progress))
            return stop

        skip_or_add(start, stop, skip, add)
        has_losses = batch.of_type(*TRAIN_TYPES, *VAL_TYPES)[start:stop] & is_followed[start:stop]
        self._keep_spikes(self.losses.add_batch(batch, np.flatnonzero(has_losses) + start))

    def resume(self, checkpoint: Checkpoint) -> None:
        """Drops what was found in the work that the resume discarded."""
        self._steps_start_again |= not checkpoint.discards(self.progress.position)
        self.losses = self.losses.resumed_at(checkpoint)
        self._stalls.resume(checkpoint.discards)
        kept = (active for active in self._spikes if not checkpoint.discards(active.position))
        self._spikes = deque(kept, _MAX_SPIKES)

    def health(
        self,
        others: Sequence[ActiveFinding],
        modified: float | None,
        stale: float | None = None,
        crash: str | None = None,
    ) -> Health:
        """`modified` is the mtime, for records without a time. `crash` is the error a text log ends in."""
        crash = self.progress.error or crash
        found = [*self._spikes, *self.losses.current(), *others, *self._stalls.current()]
        if start := self.progress.silent_start:  # It has discarded the work from there on.
            found = [each for each in found if each.kind == "stall" or not start.is_before(each.position)]
        found.sort(key=self._order)
        findings = [active.to_finding() for active in found]
        if crash:
            return Health("crashed", [*findings, self._crash(crash).to_finding()])
        if self._stalls.is_hung:
            return Health("hung", findings)
        if any(active.kind == "diverged" for active in found):
            return Health("diverged", findings)
        status = self.progress.status(self.age(modified), stale)
        return Health(
            status, [*findings, self.progress.stopped().to_finding()] if status == "stopped" else findings
        )

    def age(self, modified: float | None) -> float | None:
        """Seconds since the last record. `modified` is -inf for a run that a later run has followed."""
        last = modified if self.progress.time is None or modified == float("-inf") else self.progress.time
        return None if last is None else max(time.time() - last, 0.0)

    def _add_progress(self, record: RecordDict, position: Position, *, is_followed: bool) -> None:
        if record["_type"] == "stall":
            self._stalls.add(record, self.progress.position)
            return
        self._stalls.add_other(record)
        if is_followed:
            self.progress.add(record, position)

    def _keep_spikes(self, found: list[ActiveFinding]) -> list[ActiveFinding]:
        if found:
            self._spikes += (active for active in found if active.kind == "spike")
        return found

    def _order(self, active: ActiveFinding) -> list[int]:
        step, epoch, iteration = (count or 0 for count in active.position[:3])
        return [epoch, step, iteration] if self._steps_start_again else [step, epoch, iteration]

    def _crash(self, error: str) -> ActiveFinding:
        return ActiveFinding("crashed", None, self.progress.end, error)
