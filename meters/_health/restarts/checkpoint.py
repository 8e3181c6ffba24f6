"""Where a resume went back to, and so which rows and findings it discarded."""

import math
from typing import Any, NamedTuple

import numpy as np

from meters._health.batch import Floats, Indices
from meters._health.finding import Position
from meters._health.restarts.marks import EPOCH_END, Marks


class Checkpoint(NamedTuple):
    """Where a resume went back to: a step, or else a place in the epochs. What doesn't apply is infinite."""

    step: float
    in_epochs: float
    # If the resume's first record is an epoch's: its place by `_step_place`. It has no `iter` to compare.
    epoch_record: float = math.inf

    @classmethod
    def at(cls, position: Position) -> "Checkpoint":
        if position.step is not None and (position.epoch is None or position.iter is None):
            return cls(position.step, math.inf)
        return cls(math.inf, _place_of(position))

    def discards(self, position: Position) -> bool:
        is_past_step = position.step is not None and position.step >= self.step
        if position.epoch is not None and (position.step is not None or position.iter is None):
            step = EPOCH_END if position.step is None else position.step
            is_past_step |= _step_place(position.epoch, step, position.iter is None) >= self.epoch_record
        return is_past_step or (position != Position() and _place_of(position) >= self.in_epochs)


def places_in_epochs(train: Marks) -> Floats:
    """For each train record, a number that rises through the epochs and their iterations."""
    # An epoch record comes just after the preceding iteration, since a step-based run may continue there.
    is_epoch, iteration = train.is_epoch, train.iteration.copy()
    after = np.flatnonzero(is_epoch[1:] & ~is_epoch[:-1] & (train.epoch[1:] == train.epoch[:-1]))
    steps_back = np.fmax(train.step[after] - train.step[after + 1], 0)  # Where it is a resume's first record.
    iteration[after + 1] = iteration[after] - steps_back + 0.5
    places = _place(np.nan_to_num(train.epoch), np.nan_to_num(iteration, nan=EPOCH_END))
    return np.where(np.isnan(train.epochs_done), places, train.epochs_done)


def places_by_step(train: Marks) -> Floats:
    """The same by epoch and step, with an epoch record just after the iteration of its step; or NaN."""
    step = np.where(train.is_epoch & np.isnan(train.step), EPOCH_END, train.step)
    places: Floats = _step_place(train.epoch, step, train.is_epoch)
    return places


def checkpoints_at(train: Marks, rows: Indices) -> list[Checkpoint]:
    """Those of the resumes whose first train records are at these rows."""
    first = train.take(rows)
    # Epochs come before steps: a trainer that resumes with a new meter counts steps from 0 again.
    by_step = ~np.isnan(first.step) & (np.isnan(first.epoch) | np.isnan(first.iteration))
    steps = np.where(by_step, first.step, np.inf)
    places = np.where(by_step, np.inf, places_in_epochs(train)[rows])
    # Within an epoch record's own epoch the step decides, so its other place is the next epoch's start.
    is_epoch = first.is_epoch & ~np.isnan(first.epoch) & np.isnan(first.epochs_done)
    places = np.where(is_epoch, _place(first.epoch + 1, 0), places)
    epoch_records = np.where(is_epoch, places_by_step(first), np.inf)
    return list(map(Checkpoint, steps.tolist(), places.tolist(), epoch_records.tolist()))


def _step_place(epoch: Any, step: Any, is_epoch: Any) -> Any:
    return _place(epoch, step + 0.5 * is_epoch)


def _place(epoch: Any, iteration: Any) -> Any:
    return epoch * 2 * EPOCH_END + iteration


def _place_of(position: Position) -> float:
    if position.epochs_done is not None:
        return position.epochs_done
    return float(_place(position.epoch or 0, EPOCH_END if position.iter is None else position.iter))
