"""Feeds a log to the rules: record by record for `Alerts`, and by batches for `watch` and `Log.check`."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from meters._health.batch import MIN_STRETCH, TRAIN_TYPES, Mask, RecordColumns
from meters._health.finding import Finding, Position
from meters._health.outcome import Health, OutcomeRules
from meters._health.resources.rules import ResourceRules
from meters._health.restarts.marks import Marks
from meters._health.restarts.rule import Hindsight, Restart, RestartRule
from meters.schemas._base import RecordDict

__all__ = ["Health", "Monitor", "feed"]  # Pickles of earlier releases name `Health` here.

_MAX_OPENING = 32  # Records before a new run's first train record that count as its own.


class Monitor:
    """Follows one file as it grows, through its resumes and from one run to the next."""

    def __init__(self, hindsight: Hindsight | None = None) -> None:
        self.restarts = RestartRule(hindsight)
        self._count = 0
        # The records since the last train record. Only the next one tells whether they open a new run.
        self._opening: deque[tuple[int, RecordDict, Position, bool]] = deque(maxlen=_MAX_OPENING)
        self._start_run(0)

    def add(self, record: RecordDict) -> list[Finding]:
        """Returns the findings that are new with this record."""
        number, position = self._count, Position.of(record)
        self._count += 1
        if restart := self.restarts.add_record(number, record, position):
            if restart.is_new_run:
                self._start_run(restart.start)
            else:
                self.outcome.resume(restart.checkpoint)
                self.resources.resume(restart.checkpoint)
        is_followed = self.restarts.ranks.follows(number, record)
        if is_followed and record["_type"] in TRAIN_TYPES:
            self._opening.clear()
        elif not record["_type"].endswith("_iter"):
            self._opening.append((number, record, position, is_followed))
        found = self.outcome.add(record, position, is_followed=is_followed)
        found += self.resources.add(record, position, is_followed=is_followed)
        return [active.to_finding() for active in found]

    def add_batch(self, batch: RecordColumns) -> list[Restart]:
        """Leaves the rules as `add` would, but reports no findings as they arise. Returns the restarts."""
        restarts, start = self.restarts.add(Marks.of(batch)), 0
        is_followed = self.restarts.ranks.followed_in(batch)
        for restart in [each for each in restarts if each.is_new_run][-1:]:
            self._start_run(restart.start)
            start = int(batch.index.searchsorted(restart.start))
        for rules in (self.outcome, self.resources):
            feed(rules, batch, start, restarts, is_followed)
        self._keep_opening(batch, is_followed)
        return restarts

    def health(self, modified: float | None, stale: float | None = None, crash: str | None = None) -> Health:
        return self.outcome.health(self.resources.current(), modified, stale, crash)

    def _start_run(self, first: int) -> None:
        self.outcome = OutcomeRules()
        self.resources = ResourceRules(self.outcome.progress)
        for number, record, position, is_followed in self._opening:
            if number >= first:
                self.outcome.add(record, position, is_followed=is_followed)

    def _keep_opening(self, batch: RecordColumns, is_followed: Mask) -> None:
        start = 0
        for last_train in np.flatnonzero(batch.of_type(*TRAIN_TYPES) & is_followed)[-1:].tolist():
            self._opening.clear()
            start = last_train + 1
        is_kept = batch.of_type(*(kind for kind in batch.types if not kind.endswith("_iter")))
        for row in (np.flatnonzero(is_kept[start:])[-_MAX_OPENING:] + start).tolist():
            record = batch.record(row, OutcomeRules.reads)
            self._opening.append((batch.index.item(row), record, batch.position(row), is_followed.item(row)))


def feed(
    rules: OutcomeRules | ResourceRules,
    batch: RecordColumns,
    start: int,
    restarts: Sequence[Restart],
    is_followed: Mask,
) -> None:
    """Gives the rules a batch's rows from `start` on, which are of one run, and tells them of its resumes."""
    rows = batch.index.searchsorted([each.first_train for each in restarts]).tolist()
    resumes = [
        (row, each) for row, each in zip(rows, restarts, strict=True) if row >= start and not each.is_new_run
    ]
    with np.errstate(all="ignore"):
        for stop, resume in (*resumes, (len(batch.index), None)):
            if stop - start >= MIN_STRETCH:
                rules.add_batch(batch, start, stop, is_followed)
            else:
                for row in range(start, stop):
                    record = batch.record(row, rules.reads)
                    rules.add(record, batch.position(row), is_followed=is_followed.item(row))
            if resume is not None:
                rules.resume(resume.checkpoint)
            start = stop
