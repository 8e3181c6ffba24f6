"""Tells Lightning's `validate` and `test` outside a fit from the val passes within it.

Within a fit, a row has the index of the last step trained, and of its epoch. Outside it, a row has the
numbers of steps and epochs done, which are 1 higher. So after the fit it seems to be in an epoch of its own.
"""

import math

import numpy as np

from meters.logs._decode.dtypes import Array


class FitTracker:
    """For one file, which it takes in pieces. Positions are as Lightning wrote them."""

    def __init__(self) -> None:
        self._start_fit()

    def outside(self, epochs: Array, steps: Array, evaluates: Array, trains: Array) -> tuple[Array, Array]:
        """Masks of the rows before a fit, and after one. A row may both evaluate and train."""
        before, after = np.zeros((2, len(steps)), bool)
        rows = np.flatnonzero(~np.isnan(epochs))
        # Of a stretch of train rows in one epoch, only the ends bear on anything.
        is_edge = (np.diff(epochs[rows]) != 0) | (np.diff(steps[rows]) < 0)
        is_edge |= evaluates[rows[1:]] | evaluates[rows[:-1]]
        rows = rows[np.append(True, is_edge) | np.append(is_edge, True)] if len(rows) else rows
        marks = list(zip(*(column[rows].tolist() for column in (epochs, steps, evaluates)), strict=True))
        for row, (epoch, step, is_pass), following in zip(rows, marks, [*marks[1:], None], strict=False):
            if step < self._step:
                self._start_fit()
            if is_pass and not trains[row]:
                if (epoch, step) == (0, 0) and self._step < 0 and following:
                    # Unless a pass follows every step, or an epoch has only one.
                    before[row] = following[0] == 0 and following != (0, 1, True)
                else:
                    is_last = following is None or following[1] <= step
                    after[row] = self._is_after_fit(epoch, step, is_last)
            if not (before[row] or after[row]):
                self._add(epoch, step, is_pass)
        return before, after

    def _start_fit(self) -> None:
        self._epoch = self._step = self._val_step = -1.0  # Of the last row, and the last pass, in the fit.
        self._val_interval = math.nan
        self._shortest, self._longest = 1.0, math.inf  # What the rows allow for the steps of an epoch.

    def _add(self, epoch: float, step: float, evaluates: bool) -> None:
        self._epoch, self._step = epoch, step
        self._shortest = max(self._shortest, math.ceil((step + 1) / (epoch + 1)))
        self._longest = min(self._longest, step // epoch) if epoch else self._longest
        if evaluates and step > self._val_step:
            self._val_step, self._val_interval = step, step - self._val_step

    def _is_after_fit(self, epoch: float, step: float, is_last: bool) -> bool:
        """Whether the pass is in a new epoch, and no step of that epoch can lie before it."""
        if not 0 <= self._epoch < epoch or step - self._val_step == self._val_interval:
            return False  # A pass that is due may fall on an epoch's first step.
        if step == self._val_step + 1:
            return True  # Also where a second fit follows.
        if not is_last:
            return False
        # The fit's last steps may have no row. Then the epoch's start follows from the earlier epochs.
        ended_early = self._val_step == self._step and (self._step + 1) % self._shortest != 0
        is_regular = self._shortest <= self._longest and not ended_early
        return step == self._step + 1 or (is_regular and step <= epoch * self._shortest)
