"""The rule for `slowdown`: iterations have become slower, and stayed so."""

from collections import deque
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from meters._health.batch import Floats, Indices, RecordColumns, first_of, skip_or_add
from meters._health.finding import ActiveFinding, Position, finite_number, format_number
from meters._health.windows import SortedWindows
from meters.schemas._base import RecordDict

_WINDOW, _MIN_SLOW = 10, 9  # Slowdown: at least 9 of the last 10 records are slow.
_SLOWDOWN_RATIO = 1.5  # Slow: over 1.5 times the baseline's median.
_RECOVERY_RATIO = 1.2  # It has passed once their median is this far below the limit.
JITTER = 0.002  # Seconds that a busy machine may add to any step.
_MIN_BASELINE, _EARLY_RECORDS, _OLDER_RECORDS = 5, 50, 100  # Earlier records to compare with.
_UPDATE_PERIOD = 50


def _is_part(key: str) -> bool:
    return key.startswith("dt_") and key != "dt_net"


class _StepTime(NamedTuple):
    dt: float
    position: Position
    record: RecordDict


_Between = Callable[[int, int], list[_StepTime]]  # The records in a range of indices.


class SlowdownRule:
    def __init__(self) -> None:
        self._recent: deque[_StepTime] = deque(maxlen=_WINDOW)
        self._older: deque[_StepTime] = deque(maxlen=_OLDER_RECORDS)
        self._early: list[_StepTime] = []  # A fixed baseline, to catch a gradual slowdown.
        self._baseline: Sequence[_StepTime] = ()
        self._limit = 0.0
        self._since: Position | None = None  # While there is a slowdown.
        self._slow: list[_StepTime] = []  # The latest records that showed it.

    @property
    def step_time(self) -> float | None:
        return median(each.dt for each in self._recent) if self._recent else None

    def current(self) -> ActiveFinding | None:
        if self._since is None:
            return None
        return ActiveFinding("slowdown", "dt", self._since, _describe_slowdown(self._baseline, self._slow))

    def add(self, count: int, position: Position, dt: float, record: RecordDict) -> ActiveFinding | None:
        """`count` numbers the timed records."""
        recent, was_slow = self._recent, self._since is not None
        if len(recent) == _WINDOW and not was_slow:
            self._older.append(recent[0])
            self._early += [recent[0]] if len(self._early) < _EARLY_RECORDS else []
            if len(self._older) >= _MIN_BASELINE and (
                count % min(len(self._older), _UPDATE_PERIOD) == 0 or not self._baseline
            ):
                self._update_limit()
        recent.append(_StepTime(dt, position, record))
        if not self._baseline or (not was_slow and dt <= self._limit):
            return None
        slow = [each for each in recent if each.dt > self._limit]
        if was_slow and median(each.dt for each in recent) < self._limit / _RECOVERY_RATIO:
            self._since = None
        elif len(slow) >= _MIN_SLOW:
            self._since, self._slow = self._since if was_slow else slow[0].position, slow
        return None if was_slow else self.current()

    def add_batch(self, batch: RecordColumns, rows: Indices, counts: Indices, dt: Floats) -> None:
        def timed_at(index: int) -> _StepTime:
            row = rows.item(index)
            return _StepTime(dt.item(index), batch.position(row), batch.record(row, _is_part))

        def add(index: int) -> None:
            seconds, position, record = timed_at(index)
            self.add(counts.item(index), position, seconds, record)

        def skip(start: int, stop: int) -> int:
            recent = list(self._recent)
            history = np.append([each.dt for each in recent], dt[start:stop])

            def history_at(first: int, end: int) -> list[_StepTime]:
                later = range(start + max(first - _WINDOW, 0), start + end - _WINDOW)
                return [*recent[first:end], *map(timed_at, later)]

            if self._since is not None:
                count = self._skip_while_slow(history, history_at)
            elif len(self._older) >= max(_EARLY_RECORDS, _UPDATE_PERIOD):
                count = self._skip_until_slow(history, history_at, counts[start:stop])
            else:
                return start
            self._recent.extend(history_at(count, count + _WINDOW))
            return start + count

        skip_or_add(0, len(rows), skip, add)

    def _skip_until_slow(self, history: Floats, history_at: _Between, counts: Indices) -> int:
        """`history` is the window, and then the new times. Each new one moves its oldest to `_older`."""
        updates = np.flatnonzero(counts % _UPDATE_PERIOD == 0) + 1
        times = np.append([each.dt for each in self._older], history)
        older = SortedWindows.of(times, len(self._older) + updates, _OLDER_RECORDS)
        limits = np.max(_limits(older.median(), older.at(_upper_quartile(older.sizes))), 0)
        limits = np.append(self._limit, np.minimum(limits, _limit_of(self._early)))
        limits = limits[np.cumsum(counts % _UPDATE_PERIOD == 0)]
        slow = np.flatnonzero(history[_WINDOW:] > limits)
        ordered = SortedWindows.of(history, slow + _WINDOW + 1, _WINDOW).values
        count, last = first_of(slow[ordered[:, _WINDOW - _MIN_SLOW] > limits[slow]], len(counts)), 0
        for last in updates[updates <= count][-1:].tolist():
            self._older.extend(history_at(max(last - _OLDER_RECORDS, 0), last))
            self._update_limit()
        self._older.extend(history_at(max(count - _OLDER_RECORDS, last), count))
        return count

    def _skip_while_slow(self, history: Floats, history_at: _Between) -> int:
        ordered = SortedWindows.of(history, np.arange(_WINDOW, len(history)) + 1, _WINDOW)
        count = first_of(np.flatnonzero(ordered.median() < self._limit / _RECOVERY_RATIO), len(ordered.sizes))
        for last in np.flatnonzero(ordered.values[:count, _WINDOW - _MIN_SLOW] > self._limit)[-1:].tolist():
            self._slow = [each for each in history_at(last + 1, last + 1 + _WINDOW) if each.dt > self._limit]
        return count

    def _update_limit(self) -> None:
        # Taking the lower limit ignores a slow start.
        limits = [(_limit_of(window), window) for window in (self._early, list(self._older))]
        self._limit, self._baseline = min(limits, key=lambda each: each[0])


def _limit_of(baseline: Sequence[_StepTime]) -> float:
    times = sorted(each.dt for each in baseline)
    return float(max(_limits(median(times), times[_upper_quartile(len(times))])))


def _limits(usual: Any, upper_quartile: Any) -> tuple[Any, ...]:
    """A slow record is above all of these. The last keeps the limit above occasional slow steps."""
    return _SLOWDOWN_RATIO * usual, usual + JITTER, 1.1 * upper_quartile


def _upper_quartile(size: Any) -> Any:
    return size * 3 // 4


def _describe_slowdown(usual: Sequence[_StepTime], slow: Sequence[_StepTime]) -> str:
    def both(key: str) -> tuple[float, float]:
        before, now = (
            median(finite_number(each.record.get(key)) or 0.0 for each in window) for window in (usual, slow)
        )
        return before, now

    before, now = median(each.dt for each in usual), median(each.dt for each in slow)
    text = f"{format_number(now)} s an iteration, from {format_number(before)}"
    parts = {key: both(key) for key in slow[-1].record if _is_part(key)}
    if not parts:
        return f"{text}; the log doesn't time its parts"
    key = max(parts, key=lambda key: parts[key][1] - parts[key][0])
    if parts[key][1] - parts[key][0] < (now - before) / 2:
        wait = parts.get("dt_data", (0.0, 0.0))
        grew = f"grew from {format_number(before - wait[0])} to {format_number(now - wait[1])}"
        return f"{text}; no timed part explains it, and the rest {grew}. Try meter.section, or observe"
    grew = f"grew from {format_number(parts[key][0])} to {format_number(parts[key][1])}"
    if key == "dt_data":
        return f"{text}; the loader's wait {grew}. Try benchmark_loader"
    return f"{text}; the section {key[3:]} {grew}. Try observe on it"
