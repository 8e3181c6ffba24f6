"""A file as one run, and the place of each of its records on a plot's x axis."""

from collections.abc import Sequence

import numpy as np

from meters.logs._best import val_table
from meters.logs._store import Store
from meters.logs._table import Floats, Table


class Run:
    def __init__(self, store: Store, file: int) -> None:
        self.iterations, self.epochs = Table(store, ["train_iter"], file), Table(store, ["train_epoch"], file)
        self.val = val_table(store, file)
        self.tables = self.iterations, self.epochs, self.val
        self._leader = leader = next(filter(len, self.tables), self.val)

        epoch, iteration, step = (leader.numbers(name) for name in ("epoch", "iter", "step"))
        self.has_many_epochs = bool((epoch > 1).any())
        if leader is self.iterations:
            totals = leader.numbers("epoch_iters")
            totals = np.where(totals > 0, totals, np.fmax.reduce(iteration, initial=1))
            # MMEngine's `iter` is its step over the run, and no place within an epoch.
            counts_on = self.has_many_epochs and np.array_equal(iteration, step)
            epoch = epoch * np.nan if counts_on else epoch - 1 + np.minimum(iteration / totals, 1)
        if np.isnan(step).all() and not self.has_many_epochs:
            step = iteration
        places = {"epoch": epoch, "step": step, "record": np.arange(1.0, len(leader) + 1)}
        self._places = {unit: x for unit, x in places.items() if not np.isnan(x).any()}

    def has(self, unit: str) -> bool:
        return unit in self._places

    def places(self, table: Table, unit: str) -> Floats:
        """A record that doesn't give its own place has that of the train record before it."""
        leading = self._places[unit]
        if table is self._leader:
            return leading
        following = self._leader.order.searchsorted(table.order)
        before, after = np.append(0.0, leading)[following], np.append(leading, np.inf)[following]
        own = table.numbers(unit)
        # A val record's step may be the val meter's own count.
        trusted = ~np.isnan(own) if unit == "epoch" else (before <= own) & ((own <= after) | (after < before))
        return np.where(trusted, own, before)


def shared_unit(runs: Sequence[Run]) -> str:
    units = ("epoch", "step") if any(run.has_many_epochs for run in runs) else ("step", "epoch")
    return next((unit for unit in units if all(run.has(unit) for run in runs)), "record")
