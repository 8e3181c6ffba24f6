"""Where a resume went back to, and so which rows and findings it discarded."""

import math
from typing import Any, NamedTuple

import numpy as np

from meters._health.batch import Floats
from meters._health.finding import Position
from meters._health.restarts.marks import EPOCH_END, Marks


class Checkpoint(NamedTuple):
    """Where a resume went back to: a step, or else a place in the epochs. The other is infinite."""

    step: float
    in_epochs: float

    @classmethod
    def at(cls, position: Position) -> "Checkpoint":
        if position.step is not None and (position.epoch is None or position.iter is None):
            return cls(position.step, math.inf)
        return cls(math.inf, _place_of(position))

    def discards(self, position: Position) -> bool:
        is_past_step = position.step is not None and position.step >= self.step
        return is_past_step or (position != Position() and _place_of(position) >= self.in_epochs)


def places_in_epochs(train: Marks) -> Floats:
    """For each train record, a number that rises through the epochs and their iterations."""
    # An epoch record comes just after the preceding iteration, since a step-based run may continue there.
    is_epoch, iteration = train.is_epoch, train.iteration.copy()
    after = np.flatnonzero(is_epoch[1:] & ~is_epoch[:-1] & (train.epoch[1:] == train.epoch[:-1]))
    iteration[after + 1] = iteration[after] + 0.5
    places = _place(np.nan_to_num(train.epoch), np.nan_to_num(iteration, nan=EPOCH_END))
    return np.where(np.isnan(train.epochs_done), places, train.epochs_done)


def _place(epoch: Any, iteration: Any) -> Any:
    return epoch * 2 * EPOCH_END + iteration


def _place_of(position: Position) -> float:
    if position.epochs_done is not None:
        return position.epochs_done
    return float(_place(position.epoch or 0, EPOCH_END if position.iter is None else position.iter))
