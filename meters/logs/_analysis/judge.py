"""Applies the health rules to a loaded log, whose restarts are known."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from meters._health.batch import TRAIN_TYPES, RecordColumns
from meters._health.finding import Position
from meters._health.monitor import feed
from meters._health.outcome import OutcomeRules
from meters._health.resources.rules import ResourceRules
from meters._health.restarts.checkpoint import Checkpoint
from meters._health.restarts.first_rank import FirstRank
from meters._health.restarts.rule import Restart
from meters.logs._analysis.restarts import FileRestarts

_Rules = TypeVar("_Rules", OutcomeRules, ResourceRules)


def judge(
    rules: _Rules, files: Sequence[FileRestarts], batches: Callable[[int, int], Iterable[RecordColumns]]
) -> _Rules:
    """Feeds the rules each file's last run. Several files are the parts of one run.

    `batches(file, start)` gives those of a file that have a record from `start` on.
    """
    ranks = next((file.ranks for file in files if file.ranks.rank is not None), FirstRank())
    last: Position | None = None  # Of the last train record so far.
    for file in files:
        start, is_new_file = file.run_starts[-1], True
        for batch in batches(file.number, start):
            first, is_followed = int(batch.index.searchsorted(start)), ranks.followed_in(batch)
            restarts = file.restarts_in(batch)
            train = np.flatnonzero((batch.of_type(*TRAIN_TYPES) & is_followed)[first:]) + first
            if len(files) > 1 and len(train):
                if is_new_file and last is not None:
                    restarts = _with_resume_at(restarts, batch, train.item(0), last)
                last, is_new_file = batch.position(train.item(-1)), False
            feed(rules, batch, first, restarts, is_followed)
    return rules


def _with_resume_at(restarts: list[Restart], batch: RecordColumns, row: int, last: Position) -> list[Restart]:
    """A file resumes the one before if its first train record, at `row`, isn't past that one's `last`."""
    checkpoint, number = Checkpoint.at(batch.position(row)), batch.index.item(row)
    if not checkpoint.discards(last):
        return restarts
    return [
        Restart(number, number, False, checkpoint),
        *(each for each in restarts if each.first_train > number),
    ]
