"""`overfit`, for one val set."""

from collections import deque
from statistics import median

from meters._health.finding import Place, Sign, figure

_PASSES = 4  # Since the lowest val loss.
_RISE = 0.05  # Of the val loss above its lowest, and of the train loss below what it was then.


class Overfit:
    def __init__(self, key: str, name: str | None) -> None:
        self._key, self._name = key, name
        self._recent: deque[tuple[float, Place, float]] = deque(maxlen=3)
        self._bends: deque[float] = deque(maxlen=30)  # Second differences: the noise, without the trend.
        self._lowest: tuple[float, Place, float] | None = None
        self._since = 0
        self.sign: Sign | None = None

    def add(self, place: Place, value: float, train_loss: float) -> list[Sign]:
        recent = self._recent
        recent.append((value, place, train_loss))
        if len(recent) < 3:
            return []
        values = [each[0] for each in recent]
        self._bends.append(abs(values[0] - 2 * values[1] + values[2]))
        level = median(values)
        if self._lowest is None or level < self._lowest[0]:
            self._lowest, self._since, self.sign = (level, *min(recent, key=lambda x: x[0])[1:]), 0, None
        self._since += 1
        (lowest, since, train_then), had = self._lowest, self.sign
        has_risen = min(values) > lowest + max(_RISE * abs(lowest), 2.5 * median(self._bends))
        if self._since <= _PASSES or not has_risen or train_loss > train_then - _RISE * abs(train_then):
            return []
        whose = "the val" if self._name is None else f"{self._name}'s"
        detail = (
            f"{whose} {self._key} has risen from {figure(lowest)} to {figure(level)}, while the train "
            f"loss fell from {figure(train_then)} to {figure(train_loss)}. "
            "Use an earlier checkpoint, or regularise"
        )
        self.sign = Sign("overfit", self._key, since, detail)
        return [] if had else [self.sign]
