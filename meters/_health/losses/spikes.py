"""The rule for `spike`: a short jump of the loss, far above its recent level and its own noise."""

import math
from collections import deque
from typing import Any

import numpy as np

from meters._health.batch import Floats, Indices, Quiet, first_of
from meters._health.finding import ActiveFinding, Position, finite_number, format_number
from meters._health.losses.blocks import BlockNorms
from meters._health.losses.onset import DIVERGED_ADVICE, Onset, step_in
from meters._health.windows import SortedWindows
from meters.schemas._base import RecordDict

_LEVEL_WINDOW = 9  # The loss's level is the median of this many records.
_MAX_RECORDS = 18  # A longer jump is no spike: `RiseRule` judges it.
_MIN_RATIO = 1.5  # Spike: peak / level > 1.5.
_MIN_SIGNED_RATIO = 5.0  # For a loss that is zero or negative at times, whose level says less.
# Loss noise is multiplicative, so it is measured on log(peak / level). A spike's must exceed
# median + 3 * (95th percentile - median) + 0.15, of the earlier records'.
_NOISE_WIDTHS, _MARGIN = 3.0, 0.15
_NOISE_WINDOW, _MIN_NOISE_RECORDS = 200, 3
_CACHED_SHARE = 20  # The threshold is kept for a twentieth of its records, since a noisy loss asks on most.
_ROUNDING = 1e-9  # NumPy's logarithm may differ from `math.log` in the last digit.
# Near zero, one hard sample multiplies a batch's loss. There, a spike must reach 25% of the first loss.
_NEAR_ZERO = 0.1  # Of the first loss.
_SPIKE_OF_FIRST = 0.25
_ALWAYS_LARGE = 1000.0  # Times the level. The first loss may itself be far too high.

_ADVICE = "Look at the data of that step, and at gradient clipping"


class SpikeRule:
    def __init__(self, key: str, blocks: BlockNorms) -> None:
        self._key, self._blocks = key, blocks
        self._recent: deque[float] = deque(maxlen=_LEVEL_WINDOW)
        self._ratios: deque[float] = deque(maxlen=_NOISE_WINDOW)  # Of earlier records, without the spikes.
        self._threshold, self._threshold_age = math.inf, 0
        self._first: float | None = None
        self._peak = self._level = self._last = 0.0
        self._length = 0  # The records that the jump has lasted.
        self.jump: Onset | None = None  # From which the loss isn't yet known to have recovered.

    def add(self, position: Position, value: float, record: RecordDict) -> ActiveFinding | None:
        """Returns a spike once the loss has recovered."""
        recent, found, self._last = self._recent, None, value
        largest = finite_number(record.get("loss_max")) if self._key == "loss" else None
        peak = value if largest is None or largest < value else largest
        if self.jump is None and len(recent) >= 3 and self._is_jump(peak):
            step = step_in(record, "loss_max_step") if peak == largest else None
            steps = None if step is None else (step, step)
            self.jump = Onset(position, steps, self._blocks.describe_rise(position))
            self._peak, self._length = peak, 0
        if self.jump is not None:
            self._peak, self._length = max(self._peak, peak), self._length + 1
            # Wait for a second record: a median doesn't show a rise that began late in its span.
            if self._length > 1 and self._is_back():
                found = self.finish()
            elif self._length > _MAX_RECORDS:
                if value - self._level < (self._peak - self._level) / 10:
                    what = self._describe(f"and fell back to {format_number(value)}")
                    found = self.jump.finding("spike", self._key, what, _ADVICE)
                self.jump = None
                recent.clear()
            else:
                return None
        self._first = value if self._first is None else self._first
        recent.append(value)
        return found

    @property
    def can_skip(self) -> bool:
        return self.jump is None and len(self._recent) == _LEVEL_WINDOW

    def quiet(self, values: Floats, peaks: Floats) -> Quiet:
        """The records before the first jump: `_is_jump` for all of them at once."""
        history = np.append(self._recent, values)
        ordered = SortedWindows.of(history, np.arange(_LEVEL_WINDOW, len(history)), _LEVEL_WINDOW).values
        level, is_positive = ordered[:, _LEVEL_WINDOW // 2], ordered[:, 0] > 0
        scale = np.where(is_positive, level, np.maximum(abs(level), ordered[:, -1] - ordered[:, 0]))
        rows, rise = np.flatnonzero(scale), peaks - level
        ratios = 1 + rise / scale
        is_high = (ratios > np.where(is_positive, _MIN_RATIO, _MIN_SIGNED_RATIO)) & self._is_large(
            rise, scale
        )
        # From here on, indices are into `ratios`, which go on from those that the rule holds.
        earlier, ratios = len(self._ratios), np.append(self._ratios, ratios[rows])
        high = np.flatnonzero(is_high[rows]) + earlier
        updates = self._threshold_updates(high)
        thresholds = np.append(self._threshold, _thresholds_before(ratios, updates))
        jumps = high[~(np.log(ratios[high]) < thresholds[updates.searchsorted(high, "right")] - _ROUNDING)]

        def advance(count: int) -> None:
            end = earlier + int(rows.searchsorted(count))
            self._threshold_age += end - earlier
            for update in updates[updates < end][-1:].tolist():
                self._threshold = _threshold_of(sorted(ratios[:update][-_NOISE_WINDOW:].tolist()))
                self._threshold_age = end - update
            self._ratios.extend(ratios[earlier:end][-_NOISE_WINDOW:].tolist())
            self._recent.extend(values[:count][-_LEVEL_WINDOW:].tolist())
            self._last = self._recent[-1]

        return Quiet(first_of(rows[jumps[:1] - earlier], len(values)), advance)

    def _threshold_updates(self, asking: Indices) -> Indices:
        """Those of the records that would find the cached threshold too old."""
        asking = asking[asking >= _MIN_NOISE_RECORDS]
        oldest = asking - np.minimum(asking, _NOISE_WINDOW) // _CACHED_SHARE
        last, updates = len(self._ratios) - self._threshold_age, []
        for index, oldest_allowed in zip(asking.tolist(), oldest.tolist(), strict=True):
            if last < oldest_allowed:
                updates.append(last := index)
        return np.array(updates, np.intp)

    def finish(self) -> ActiveFinding | None:
        """Ends a jump that has come back, and returns it."""
        if self.jump is None or not self._is_back():
            return None
        found, self.jump = self.current(is_explained=False), None
        return found

    @property
    def twice_the_level(self) -> float:
        return self._level + abs(self._level)

    def current(self, *, is_explained: bool) -> ActiveFinding | None:
        """The jump that the log ends in. It is too young for `RiseRule`, but may be a divergence."""
        if self.jump is None:
            return None
        if self._is_back():
            return self.jump.finding("spike", self._key, self._describe("and came back"), _ADVICE)
        if self._length >= 3 and self._last > self.twice_the_level and not is_explained:
            return self.jump.finding(
                "diverged", self._key, self._describe("and has stayed up"), DIVERGED_ADVICE
            )
        return self.jump.finding("spike", self._key, self._describe("and hasn't come back yet"))

    def _describe(self, outcome: str) -> str:
        return (
            f"{self._key} reached {format_number(self._peak)}, from {format_number(self._level)}, {outcome}"
        )

    def _is_back(self) -> bool:
        is_near = self._last - self._level < min(abs(self._level), (self._peak - self._level) / 4)
        return is_near or self._last <= max(self._recent)

    def _is_jump(self, peak: float) -> bool:
        ordered = sorted(self._recent)
        level = self._level = ordered[len(ordered) // 2]
        scale = level if ordered[0] > 0 else max(abs(level), ordered[-1] - ordered[0])
        if not scale:
            return False
        ratio, least = 1 + (peak - level) / scale, _MIN_RATIO if ordered[0] > 0 else _MIN_SIGNED_RATIO
        if (
            ratio > least
            and self._is_large(peak - level, scale)
            and math.log(ratio) > self._noise_threshold()
        ):
            return True
        self._ratios.append(ratio)
        self._threshold_age += 1
        return False

    def _is_large(self, rise: Any, level: Any) -> Any:
        """For numbers or arrays."""
        first = abs(self._first or 0.0)
        return (
            (level > _NEAR_ZERO * first) | (rise > _SPIKE_OF_FIRST * first) | (rise > _ALWAYS_LARGE * level)
        )

    def _noise_threshold(self) -> float:
        seen = len(self._ratios)
        if seen >= _MIN_NOISE_RECORDS and self._threshold_age > seen // _CACHED_SHARE:
            self._threshold, self._threshold_age = _threshold_of(sorted(self._ratios)), 0
        return self._threshold


def _threshold_of(ordered: list[float]) -> float:
    middle, high = (math.log(max(ordered[rank], 1.0)) for rank in _percentile_ranks(len(ordered)))
    return float(_above_noise(middle, high, len(ordered)))


def _thresholds_before(ratios: Floats, ends: Indices) -> Floats:
    if not len(ends):
        return np.zeros(0)
    ordered = SortedWindows.of(ratios, ends, _NOISE_WINDOW)
    middle, high = (np.log(np.maximum(ordered.at(rank), 1.0)) for rank in _percentile_ranks(ordered.sizes))
    return np.asarray(_above_noise(middle, high, ordered.sizes))


def _percentile_ranks(seen: Any) -> tuple[Any, Any]:
    """Percentiles, so that one missed spike doesn't hide the next."""
    return seen // 2, seen * 19 // 20


def _above_noise(middle: Any, high: Any, seen: Any) -> Any:
    """Few records give a higher threshold."""
    widths, margin = _NOISE_WIDTHS + 30 / seen, _MARGIN + 5 / seen
    return middle + widths * (high - middle) + margin
