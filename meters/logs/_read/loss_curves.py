"""A log's losses against its steps and epochs. They show whether two logs are of one run."""

from typing import NamedTuple

import numpy as np

from meters._health.finding import loss_key
from meters.logs._table.store import RecordStore
from meters.logs._table.table import Floats, Table

_KINDS = ("train_iter", "train_epoch", "val_epoch")
_POINTS_COMPARED = 8
_MAX_DECIMALS = 6  # An event file's float32 has no more.


class Curve(NamedTuple):
    step: Floats
    epoch: Floats
    loss: Floats


class LossCurves:
    def __init__(self) -> None:
        self._curves: dict[str, Curve] = {}
        self._sorted: dict[tuple[str, str], tuple[Floats, Floats]] = {}  # A log is compared with many.

    def add(self, store: RecordStore) -> None:
        """Takes the log's next records."""
        self._sorted.clear()
        for kind in filter(store.counts.__contains__, _KINDS):
            table = Table(store, [kind])
            loss = table.numbers(loss_key(table.keys) or "loss")
            if (rows := ~np.isnan(loss)).any():
                new = Curve(table.numbers("step")[rows], table.numbers("epoch")[rows], loss[rows])
                old = self._curves.get(kind)
                self._curves[kind] = Curve(*map(np.append, old, new)) if old else new

    @property
    def endings(self) -> set[tuple[str, str]]:
        """The last two train and val losses, rounded. Logs that hold the same records share one."""
        return {
            (kind[:3], " ".join(f"{loss:.3g}" for loss in curve.loss[-2:]))
            for kind, curve in self._curves.items()
        }

    def repeats(self, other: "LossCurves") -> bool:
        """Whether the losses are the other's wherever both have one, but for the rounding in print."""
        for ours, theirs in self._pairs(other):
            for shift in (0, 1, -1):  # One may count from 0.
                _, here, there = np.intersect1d(
                    ours[0] + shift, theirs[0], assume_unique=True, return_indices=True
                )
                losses = ours[1][here[-_POINTS_COMPARED:]], theirs[1][there[-_POINTS_COMPARED:]]
                if len(set(losses[0])) >= 3 and all(map(_are_equal_as_printed, *losses)):
                    return True
        return False

    def resembles(self, other: "LossCurves") -> bool:
        """Whether the losses may be the other's, averaged in another way."""
        for (positions, losses), (their_positions, their_losses) in self._pairs(other):
            is_shared = (positions >= their_positions[0]) & (positions <= their_positions[-1])
            if is_shared.sum() >= max(2, len(positions) / 2):
                expected = np.interp(positions[is_shared], their_positions, their_losses)
                if np.mean(np.abs(losses[is_shared] - expected) <= 0.1 * np.abs(expected)) >= 0.5:
                    return True
        return False

    def ends_before(self, other: "LossCurves") -> bool:
        """Whether the other log goes on for longer than this one's usual gap between records."""
        return any(
            theirs[-1] > ours[-1] + np.diff(ours).max(initial=0) + 1
            for (ours, _), (theirs, _) in self._pairs(other)
        )

    def _pairs(self, other: "LossCurves") -> list[tuple[tuple[Floats, Floats], tuple[Floats, Floats]]]:
        """Both logs' positions and losses, for each record type and unit that both have."""
        pairs = []
        for kind in self._curves.keys() & other._curves.keys():
            for unit in ("step",) if kind == "train_iter" else ("step", "epoch"):
                ours, theirs = self._against(kind, unit), other._against(kind, unit)
                if len(ours[0]) and len(theirs[0]):
                    pairs.append((ours, theirs))
        return pairs

    def _against(self, kind: str, unit: str) -> tuple[Floats, Floats]:
        """Rising positions, each with its last loss."""
        if (kind, unit) not in self._sorted:
            curve = self._curves[kind]
            positions, losses = getattr(curve, unit)[::-1], curve.loss[::-1]
            is_known = ~np.isnan(positions)
            rising, first = np.unique(positions[is_known], return_index=True)
            self._sorted[kind, unit] = rising, losses[is_known][first]
        return self._sorted[kind, unit]


def _are_equal_as_printed(first: float, second: float) -> bool:
    """Whether one is the other, rounded to two decimals or more."""
    return any(
        abs(first - second) <= 0.51 * 10.0**-decimals
        for decimals in range(2, _MAX_DECIMALS + 1)
        if decimals == _MAX_DECIMALS or round(first, decimals) == first or round(second, decimals) == second
    )
