"""One key's values: a window of iterations for the median, and sums for the epoch's mean."""

import math
from collections import deque
from collections.abc import Sequence
from operator import itemgetter

from meters._meter import checkpoint
from meters.schemas._patterns import is_percent

_MEAN = itemgetter(1)


class Series:
    __slots__ = ("_ceiling", "_last", "_peak", "_size", "_step", "_total", "_weight", "_window")

    def __init__(self, key: str, window_size: int) -> None:
        # Rounding can lift a mean of 100s to 100.00000000000001, which is no valid percentage.
        self._ceiling = 100.0 if is_percent(key) else math.inf
        self._size = window_size
        # The step, mean, total and weight of each iteration that had a value. 0.1 * 3 / 3 is not 0.1.
        self._window: deque[tuple[int, float, float, float]] = deque(maxlen=window_size)
        self._step = -1  # Of the window's last iteration.
        self._total = self._weight = 0.0
        # The mean of the span's last iteration, which may still change, and the largest of those before it.
        self._last = self._peak = -math.inf

    def add(self, step: int, mean: float, weight: float) -> None:
        """Add values of this mean and (positive) weight to the iteration at `step`."""
        total = mean * weight
        self._total += total
        self._weight += weight
        if step == self._step and self._window:
            _, _, earlier_total, earlier_weight = self._window.pop()
            total, weight = earlier_total + total, earlier_weight + weight
            mean = total / weight
        elif self._last > self._peak:
            self._peak = self._last
        self._step = step
        self._last = mean
        self._window.append((step, mean, total, weight))

    def peak(self) -> float:
        """The largest mean of an iteration since `forget_peak`."""
        return self._peak if self._peak > self._last else self._last

    def forget_peak(self) -> None:
        self._last = self._peak = -math.inf

    def median(self, step: int) -> float | None:
        """Of the iterations just before `step`. One with no value still takes its place in the window."""
        window = self._window
        while window and window[0][0] < step - self._size:
            window.popleft()
        if not window:
            return None
        means, half = sorted(map(_MEAN, window)), len(window) // 2
        return self._bounded(means[half] if len(means) % 2 else (means[half - 1] + means[half]) / 2)

    def mean(self) -> float | None:
        return self._bounded(self._total / self._weight) if self._weight else None

    @classmethod
    def merged(cls, key: str, parts: Sequence[tuple["Series", int]]) -> "Series":
        """What one process would hold. Each part comes with the steps by which its rank is behind."""
        merged = cls(key, parts[0][0]._size)
        iterations = [
            (step + lag, mean, weight) for part, lag in parts for step, mean, _, weight in part._window
        ]
        for iteration in sorted(iterations):
            merged.add(*iteration)
        merged._total = sum(part._total for part, _ in parts)
        merged._weight = sum(part._weight for part, _ in parts)
        return merged

    def dump(self) -> checkpoint.Series:
        return checkpoint.Series(
            window=list(self._window),
            total=self._total,
            weight=self._weight,
            last=finite(self._last),
            peak=finite(self._peak),
        )

    def load(self, stored: checkpoint.Series) -> None:
        self._window.extend(stored.window)
        self._step = stored.window[-1][0] if stored.window else -1
        self._total, self._weight = stored.total, stored.weight
        self._last, self._peak = (-math.inf if mean is None else mean for mean in (stored.last, stored.peak))

    def _bounded(self, value: float) -> float | None:
        return self._ceiling if value > self._ceiling else float(value) if math.isfinite(value) else None


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
