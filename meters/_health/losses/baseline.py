"""The level that a loss had, and the limit above which it has risen."""

from collections import deque
from collections.abc import Callable
from operator import sub
from statistics import median

import numpy as np

from meters._health.batch import Floats
from meters._health.windows import SortedWindows

_RISE_RATIO = 0.6  # Rise: the level exceeds its baseline by more than 60%.
_RISE_OF_NOISE = 2.5  # A rise must also exceed 2.5 times the usual change between records.
_RISE_OF_FALL = 0.1  # A rise must also exceed 10% of the fall so far: near zero, ratios mean little.
_FALL_RATIO = 0.8  # A loss has fallen once it is below 80% of its first level.
_MAX_OF_FIRST = 10  # A loss that has fallen has risen at 10 times its first level, however slowly.
# The baseline is the median of 20 records, and its noise that of 30. Both are updated at every fifth.
_BASELINE_WINDOW, _NOISE_WINDOW, _UPDATE_PERIOD = 20, 30, 5


class Baseline:
    """The loss's level before the latest records, and the `limit` above which it has risen."""

    def __init__(self) -> None:
        self._values: deque[float] = deque(maxlen=_NOISE_WINDOW)
        self._count = 0
        self._first = self._lowest = self._highest = 0.0  # Of the levels so far.
        self.level, self.limit = 0.0, float("inf")

    @property
    def halfway(self) -> float:
        return (self.level + self.limit) / 2

    @property
    def has_fallen(self) -> bool:
        return self._is_fall_to(self._lowest)

    @property
    def is_set(self) -> bool:
        return self._count >= _UPDATE_PERIOD

    def add(self, value: float) -> None:
        self._values.append(value)
        self._count += 1
        if self._count % _UPDATE_PERIOD == 0:
            self._update()

    def least_limits(self, values: Floats) -> tuple[Floats, Callable[[int], None]]:
        """A lower bound of `limit` after each of the values, and a function that adds the first few."""
        history, earlier = np.append(self._values, values), len(self._values)
        counts = np.arange(_UPDATE_PERIOD - self._count % _UPDATE_PERIOD, len(values) + 1, _UPDATE_PERIOD)
        levels = SortedWindows.of(history, earlier + counts, _BASELINE_WINDOW).median()
        changes = abs(history[1:] - history[:-1])
        noise = SortedWindows.of(changes, earlier + counts - 1, _NOISE_WINDOW - 1).median()
        limits = levels + np.maximum(_RISE_RATIO * abs(levels), _RISE_OF_NOISE * noise)
        if self._lowest > 0 and self._is_fall_to(levels.min(initial=self._lowest)):
            limits = np.minimum(limits, _MAX_OF_FIRST * self._first)

        def advance(count: int) -> None:
            updates = int(counts.searchsorted(count, "right"))
            last = int(counts[updates - 1]) if updates else 0
            if updates:
                self._lowest = float(levels[:updates].min(initial=self._lowest))
                self._highest = float(levels[:updates].max(initial=self._highest))
                self._values.extend(values[:last][-_NOISE_WINDOW:].tolist())
                self._count += last
                self._update()
            for value in values[last:count].tolist():
                self.add(value)

        updates_so_far = (np.arange(1, len(values) + 1) + self._count % _UPDATE_PERIOD) // _UPDATE_PERIOD
        return np.append(self.limit, limits)[updates_so_far], advance

    def _is_fall_to(self, level: float) -> bool:
        return self._first - level > (1 - _FALL_RATIO) * abs(self._first)

    def _update(self) -> None:
        values = list(self._values)
        latest = sorted(values[-_BASELINE_WINDOW:])
        base = self.level = median(latest)
        if self._count == _UPDATE_PERIOD:
            self._first = self._highest = self._lowest = max(base, median(values[:3]))
        self._highest, self._lowest = max(self._highest, base), min(self._lowest, base)
        noise = median(map(abs, map(sub, values[1:], values)))
        fall = self._first - base
        # A loss that isn't falling, such as a GAN's, may swing twice as far as it already has.
        is_falling = fall > 3 * noise and base - self._lowest < fall / 4
        swing = 0.0 if is_falling else 2 * (self._highest - self._lowest)
        self.limit = base + max(_RISE_RATIO * abs(base), _RISE_OF_NOISE * noise, _RISE_OF_FALL * fall, swing)
        # Where batches are either easy or hard, the median flips from one kind to the other.
        self.limit = max(self.limit, latest[len(latest) * 4 // 5])
        if self._lowest > 0 and self.has_fallen:  # Cap the limit, or a slow climb would keep raising it.
            self.limit = min(self.limit, max(_MAX_OF_FIRST * self._first, self._lowest + 10 * noise))
            self.level = min(base, self._first) if self.limit <= base else base
