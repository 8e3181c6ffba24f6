"""One key's values: a window of iterations for the median, and sums for the epoch's mean."""

import math
from collections import deque
from collections.abc import Sequence
from itertools import zip_longest

from meters.schemas._patterns import is_percent


class Series:
    __slots__ = ("ceiling", "epoch_total", "epoch_weight", "total", "value", "values", "weight", "weights")

    def __init__(self, key: str, window_size: int) -> None:
        # Rounding can lift a mean of 100s to 100.00000000000001, which is no valid percentage.
        self.ceiling = 100.0 if is_percent(key) else math.inf
        # The open iteration. Its mean is kept beside its sum, since 0.1 * 3 / 3 is not 0.1.
        self.value: float | None = None
        self.total = self.weight = 0.0
        # The window. An iteration with no finite value holds None.
        self.values: deque[float | None] = deque(maxlen=window_size)
        self.weights: deque[float] = deque(maxlen=window_size)
        # The epoch's ended iterations.
        self.epoch_total = self.epoch_weight = 0.0

    def add(self, mean: float, weight: float) -> None:
        """Add values of this mean and (positive) weight to the open iteration."""
        if self.value is None:
            self.value, self.total, self.weight = mean, mean * weight, weight
        else:
            self.total += mean * weight
            self.weight += weight
            self.value = min(self.total / self.weight, self.ceiling)

    def end_iteration(self) -> None:
        self.values.append(self.value)
        self.weights.append(self.weight)
        self.epoch_total += self.total
        self.epoch_weight += self.weight
        self.value = None
        self.total = self.weight = 0.0

    def median(self) -> float | None:
        values = [value for value in self.values if value is not None]
        if not values:
            return None
        values.sort()
        half = len(values) // 2
        return finite(values[half] if len(values) % 2 else (values[half - 1] + values[half]) / 2)

    def mean(self) -> float | None:
        weight = self.epoch_weight + self.weight
        return finite(min((self.epoch_total + self.total) / weight, self.ceiling)) if weight else None

    @classmethod
    def merged(cls, key: str, parts: Sequence["Series"]) -> "Series":
        """What one process would hold, had it been given every rank's updates."""
        merged = cls(key, max(len(part.values) for part in parts))
        # Windows line up at their ends: a rank may have met the key later.
        newest_first = (zip(reversed(part.values), reversed(part.weights), strict=False) for part in parts)
        for iteration in reversed(list(zip_longest(*newest_first, fillvalue=(None, 0.0)))):
            for value, weight in iteration:
                if value is not None:
                    merged.add(value, weight)
            merged.end_iteration()
        merged.epoch_total = sum(part.epoch_total + part.total for part in parts)
        merged.epoch_weight = sum(part.epoch_weight + part.weight for part in parts)
        return merged


def finite(value: float) -> float | None:
    return value if -math.inf < value < math.inf else None
