"""The rule for `overfit`: one val set's loss rises while the train loss falls."""

from collections import deque
from statistics import median
from typing import NamedTuple

from meters._health.finding import ActiveFinding, Position, format_number

_PATIENCE = 4  # Val passes to wait after the lowest val loss.
_MIN_CHANGE = 0.05  # Since then, the val loss must have risen, and the train loss fallen, by 5%.
_NOISE_WIDTHS = 2.5


class _Pass(NamedTuple):
    loss: float
    number: int
    position: Position
    train_loss: float


class OverfitRule:
    def __init__(self, key: str, name: str | None) -> None:
        self._key, self._name = key, name
        self._recent: deque[_Pass] = deque(maxlen=3)
        # These measure the noise without the trend.
        self._second_differences: deque[float] = deque(maxlen=30)
        self._lowest: _Pass | None = None  # Its loss is the level there: the median of 3 passes.
        self._highest = self._noise = 0.0  # The highest level, and the most noise, since then.
        self._is_reported = False
        self.active: ActiveFinding | None = None

    def add(self, position: Position, value: float, train_loss: float) -> list[ActiveFinding]:
        recent = self._recent
        recent.append(latest := _Pass(value, recent[-1].number + 1 if recent else 1, position, train_loss))
        if self._lowest is None:  # The first pass has no median of its own, and may well be the best.
            self._lowest, self._highest = latest, value
        if len(recent) < 3:
            return []
        losses = [each.loss for each in recent]
        self._second_differences.append(abs(losses[0] - 2 * losses[1] + losses[2]))
        level, noise = median(losses), median(self._second_differences)
        if level < self._lowest.loss:
            self._lowest, self._highest, self._noise = min(recent)._replace(loss=level), level, 0.0
            self._is_reported, self.active = False, None
        lowest, self._highest = self._lowest, max(self._highest, level)
        if latest.number - lowest.number < _PATIENCE:
            return []
        # Noise dies down with the learning rate, but the lowest loss may owe its place to the noise of then.
        self._noise = max(self._noise, noise)
        margin = max(_MIN_CHANGE * abs(lowest.loss), _NOISE_WIDTHS * self._noise)
        has_risen = min(losses) > lowest.loss + margin or (self.active and level > lowest.loss + margin / 2)
        has_come_down = level < (lowest.loss + self._highest) / 2
        train_has_fallen = train_loss <= lowest.train_loss - _MIN_CHANGE * abs(lowest.train_loss)
        if has_come_down or not has_risen or not (train_has_fallen or self.active):
            self.active = None
            return []
        self.active = self._finding(lowest, level, train_loss)
        was_reported, self._is_reported = self._is_reported, True
        return [] if was_reported else [self.active]

    def _finding(self, lowest: _Pass, level: float, train_loss: float) -> ActiveFinding:
        whose = "the val" if self._name is None else f"{self._name}'s"
        detail = (
            f"{whose} {self._key} has risen from {format_number(lowest.loss)} to {format_number(level)}, "
            f"while the train loss fell from {format_number(lowest.train_loss)} "
            f"to {format_number(train_loss)}. Use an earlier checkpoint, or regularise"
        )
        return ActiveFinding("overfit", self._key, lowest.position, detail)
