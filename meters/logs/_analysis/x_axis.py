"""Each record's x coordinate, in epochs, steps, seconds, samples, tokens or records."""

from collections.abc import Sequence

import numpy as np

from meters._display import display_text
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.running_total import COUNTED_UNITS, RunningTotal
from meters.logs._table.table import Floats, Table

UNITS = ("epoch", "step", "elapsed", *COUNTED_UNITS)


class XAxis:
    """For one file. The first non-empty table defines the axis, and the others are placed along it."""

    def __init__(self, file: Contents) -> None:
        self.iterations, self.epochs, self.val = self.tables = _tables(file)
        self._main = main = _main_table(self.tables)
        self._file = file
        self._totals: dict[str, RunningTotal] = {}  # Made on demand, since few callers want them.
        self._trusts_steps = not file.files[0].has_typed_records

        epoch, iteration, step = (main.numbers(name) for name in ("epoch", "iter", "step"))
        self.has_many_epochs = has_many_epochs(file)
        if main is self.iterations:
            epoch = self._within_epochs(epoch, iteration, step)
        if np.isnan(step).all() and not self.has_many_epochs:
            step = iteration
        by_unit = {
            "epoch": epoch,
            "step": step,
            "elapsed": _elapsed(main),
            "record": np.arange(1.0, len(main) + 1),
        }
        self._values = {
            unit: _forward_filled(x) for unit, x in by_unit.items() if np.isnan(x).sum() <= len(x) / 2
        }

    def has(self, unit: str) -> bool:
        if unit in COUNTED_UNITS and unit not in self._totals:
            total = self._totals[unit] = RunningTotal(self._file, unit)
            x = total.of(self._main)
            if 0 < np.isfinite(x).sum() >= (~self._file.restarts.superseded[self._main.order]).sum() / 2:
                self._values[unit] = x
        return unit in self._values

    def why_not(self, unit: str) -> str:
        """For a unit that `has` has denied."""
        reason = self._totals[unit].obstacle if unit in self._totals else f"it has no {unit}"
        return f"{self._file.files[0].name}: {reason}"

    def of(self, table: Table, unit: str) -> Floats:
        """The x of each row. A record without its own takes that of the train record before it.

        In samples and tokens, it is NaN for a superseded record, and wherever the total isn't known.
        """
        if unit in COUNTED_UNITS and self.has(unit) and table is not self._main:
            return self._totals[unit].of(table)
        main_values = self._values[unit]
        if table is self._main:
            return main_values
        before, after = self._neighbours(table, main_values)
        own = table.numbers(unit)
        if unit == "step":
            # A val record's step may be the val meter's own count.
            fits = (before <= own) & ((own <= after) | (after < before))
            return np.where(fits | (self._trusts_steps & ~np.isnan(own)), own, before)
        if unit != "epoch":  # A val record's `elapsed` is on the val meter's own clock.
            return before
        own = np.where(
            table.has("epochs_done"), table.numbers("epochs_done"), np.where(np.isnan(own), before, own)
        )
        if table is not self.val or self._main is not self.iterations:
            return own
        # If training continues in the same epoch after a val pass, the pass was mid-epoch.
        is_within = (before < after) & (after <= own) & (before >= own - 1) & ~table.has("epochs_done")
        if self.has("step"):
            first, last = self._neighbours(table, self._values["step"])
            with np.errstate(all="ignore"):
                before = before + np.nan_to_num(
                    (after - before) * (self.of(table, "step") - first) / (last - first)
                )
        return np.where(is_within, before, own)

    def _neighbours(self, table: Table, main_values: Floats) -> tuple[Floats, Floats]:
        following = self._main.order.searchsorted(table.order)
        return np.append(0.0, main_values)[following], np.append(main_values, np.inf)[following]

    def _within_epochs(self, epoch: Floats, iteration: Floats, step: Floats) -> Floats:
        if "epochs_done" in self._main:
            return self._main.numbers("epochs_done")
        if self.has_many_epochs and np.array_equal(iteration, step):
            return epoch * np.nan  # MMEngine's `iter` counts over the run, not within an epoch.
        if np.isnan(iteration).all() and (epoch > 0).any():
            steps_an_epoch = np.fmax.reduce(step[epoch > 0] / epoch[epoch > 0], initial=1)
            within: Floats = np.clip(step / steps_an_epoch, epoch - 1, epoch)
            return within
        totals = self._main.numbers("epoch_iters")
        totals = np.where(totals > 0, totals, np.fmax.reduce(iteration, initial=1))
        return epoch - 1 + np.minimum(iteration / totals, 1)


def has_many_epochs(file: Contents) -> bool:
    return bool((_main_table(_tables(file)).numbers("epoch") > 1).any())


def _tables(file: Contents) -> tuple[Table, Table, Table]:
    return file.table("train_iter"), file.table("train_epoch"), file.val_table()


def _main_table(tables: Sequence[Table]) -> Table:
    return next(filter(len, tables), tables[-1])


def shared_unit(runs: Sequence[XAxis], asked: str | None = None) -> str:
    if asked is not None and asked not in UNITS:
        raise ValueError(f"x must be 'epoch', 'step', 'elapsed', 'samples' or 'tokens', not {asked!r}")
    units = ("epoch", "step") if any(run.has_many_epochs for run in runs) else ("step", "epoch")
    known = [unit for unit in (*units, "elapsed") if all(run.has(unit) for run in runs)]
    if asked is not None and (lacking := next((run for run in runs if not run.has(asked)), None)):
        known += [unit for unit in COUNTED_UNITS if all(run.has(unit) for run in runs)]
        raise ValueError(
            f"not every log has {asked!r} for x; all have {', '.join(known) or 'no other in common'} "
            f"({display_text(lacking.why_not(asked))})"
        )
    return asked or next((unit for unit in known if unit != "elapsed"), "record")


def _elapsed(table: Table) -> Floats:
    if "elapsed" in table:
        return table.numbers("elapsed")
    times = table.numbers("timestamp")
    since: Floats = times - np.fmin.reduce(times, initial=np.inf)
    return since


def _forward_filled(x: Floats) -> Floats:
    """Fill each NaN from the row before, or at the start from the first row with a value."""
    known = np.flatnonzero(~np.isnan(x))
    return (
        x
        if len(known) == len(x)
        else x[known[np.maximum(known.searchsorted(np.arange(len(x)), "right") - 1, 0)]]
    )
