"""A log's losses against its steps and epochs. They show whether two logs are of one run."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from meters._health.finding import loss_key
from meters.logs._table.store import RecordStore
from meters.logs._table.table import Floats, Table

_KINDS = ("train_iter", "train_epoch", "val_epoch")
_POINTS_COMPARED = 8
_POINTS_SEARCHED = 200
_MAX_DECIMALS = 9
_FLOAT32_ERROR = 1e-6  # Relative.
_MAX_SECONDS_APART = 600


class Curve(NamedTuple):
    step: Floats
    epoch: Floats
    loss: Floats


class LossCurves:
    def __init__(self) -> None:
        self._curves: dict[str, Curve] = {}
        self._last_time = math.nan
        self._sorted: dict[tuple[str, str], tuple[Floats, Floats]] = {}  # A log is compared with many.

    def add(self, store: RecordStore) -> None:
        """Takes the log's next records."""
        self._sorted.clear()
        for kind in filter(store.counts.__contains__, _KINDS):
            table = Table(store, [kind])
            loss = table.numbers(loss_key(table.keys) or "loss")
            if (rows := ~np.isnan(loss)).any():
                new = Curve(table.numbers("step")[rows], table.numbers("epoch")[rows], loss[rows])
                self._last_time = np.fmax(self._last_time, table.numbers("timestamp")[-1])
                old = self._curves.get(kind)
                self._curves[kind] = Curve(*map(np.append, old, new)) if old else new

    def ends_like(self, other: "LossCurves") -> bool:
        """Whether the last two train or val losses are equal, but for the rounding in print."""
        return any(
            # A flat curve that was rounded could be any run's.
            _agree(ours, theirs)
            and (ours[0] != ours[-1] or math.isclose(ours[-1], theirs[-1], rel_tol=_FLOAT32_ERROR))
            for ours, theirs in self._endings(other)
        )

    def ends_near(self, other: "LossCurves") -> bool:
        """The same, to three digits."""
        return any(
            all(f"{one:.3g}" == f"{another:.3g}" for one, another in zip(ours, theirs, strict=True))
            for ours, theirs in self._endings(other)
        )

    def repeats(self, other: "LossCurves") -> bool:
        """Whether the losses are equal at the last positions that both have, but for the rounding."""
        for pair in self._pairs(other):
            (positions, losses), (dense_positions, dense_losses) = sorted(pair, key=lambda each: len(each[0]))
            end = positions.searchsorted(dense_positions[-1] + 1, "right")
            rows = slice(max(end - _POINTS_SEARCHED, 0), end)
            for shift in (0, 1, -1):  # One may count from 0.
                wanted = positions[rows] + shift
                at = np.minimum(dense_positions.searchsorted(wanted), len(dense_positions) - 1)
                shared = np.flatnonzero(dense_positions[at] == wanted)[-_POINTS_COMPARED:]
                ours = losses[rows][shared]
                if len(set(ours)) >= 3 and _agree(ours, dense_losses[at[shared]]):
                    return True
        return False

    def resembles(self, other: "LossCurves") -> bool:
        """Whether the losses may be the other's, averaged in another way."""
        if abs(self._last_time - other._last_time) > _MAX_SECONDS_APART:
            return False
        for (positions, losses), (their_positions, their_losses) in self._pairs(other):
            is_shared = (positions >= their_positions[0]) & (positions <= their_positions[-1])
            if is_shared.sum() >= max(2, len(positions) / 2):
                expected = np.interp(positions[is_shared], their_positions, their_losses)
                if np.mean(np.abs(losses[is_shared] - expected) <= 0.1 * np.abs(expected)) >= 0.5:
                    return True
        return False

    def ends_before(self, other: "LossCurves") -> bool:
        """Whether the other log reaches the place of this one's next record. Steps may count from 0."""
        return any(
            theirs[-1] >= ours[-1] + np.diff(ours).max(initial=1) + (unit == "step")
            for unit in ("step", "epoch")
            for (ours, _), (theirs, _) in self._pairs(other, [unit])
        )

    def _endings(self, other: "LossCurves") -> Iterator[tuple[Floats, Floats]]:
        """Both logs' last two losses. One log's `train_iter` may be another's `train_epoch`."""
        for (kind, ours), (their_kind, theirs) in product(self._curves.items(), other._curves.items()):
            if kind[:3] == their_kind[:3] and min(len(ours.loss), 2) == min(len(theirs.loss), 2):
                yield ours.loss[-2:], theirs.loss[-2:]

    def _pairs(
        self, other: "LossCurves", units: Sequence[str] = ("step", "epoch")
    ) -> list[tuple[tuple[Floats, Floats], tuple[Floats, Floats]]]:
        """Both logs' positions and losses, for each record type and unit that both have."""
        pairs = []
        for kind in self._curves.keys() & other._curves.keys():
            for unit in (each for each in units if each == "step" or kind != "train_iter"):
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


def _agree(ours: Floats, theirs: Floats) -> bool:
    return all(map(_are_equal_as_printed, ours.tolist(), theirs.tolist()))


def _are_equal_as_printed(first: float, second: float) -> bool:
    """Whether one is the other, rounded to two decimals or more."""
    gap = abs(first - second)
    return gap <= _FLOAT32_ERROR * abs(first) or any(
        gap <= 0.51 * 10.0**-decimals
        and (round(first, decimals) == first or round(second, decimals) == second)
        for decimals in range(2, _MAX_DECIMALS + 1)
    )
