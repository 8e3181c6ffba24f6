"""`memory_growth`: a steady rise that is still going on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from meters._health.batch import Indices, RecordColumns
from meters._health.finding import ActiveFinding, Position, finite_number, format_number
from meters._health.progress import RunProgress
from meters.schemas._base import RecordDict
from meters.schemas._fields import read_ram, read_size

_MAX_READINGS = 128  # At this many, every second reading is dropped, and the stride doubles.
_MIN_READINGS = 24
# The minimum growth, in GiB and as a fraction of the level. RAM is the whole machine's, and so noisier.
_MIN_GROWTH = {"ram_process": (0.05, 0.05), "gpu_mem": (0.1, 0.05), "RAM": (1.0, 0.2)}
_ADVICE = "Look for a list that keeps tensors, or a loss that is kept with its graph"


def reads(key: str) -> bool:
    return key in _MIN_GROWTH or key in ("timestamp", "gpu_total")


class _MemoryReading(NamedTuple):
    record_number: int  # Counts from 1.
    position: Position
    time: float | None
    used: dict[str, float]
    total: float | None  # Of RAM.
    gpu_total: float | None


class MemoryGrowthRule:
    def __init__(self) -> None:
        self._readings: list[_MemoryReading] = []
        self._count, self._stride = 0, 1
        self._is_reported = False

    def add(
        self, position: Position, record: RecordDict, progress: RunProgress | None
    ) -> list[ActiveFinding]:
        """A warm-up looks like a leak, so early in a run growth is reported only if RAM is nearly full.

        Without `progress`, nothing is reported before `current` is asked.
        """
        self._count += 1
        if self._count % self._stride:
            return []
        self._readings.append(reading := _read(self._count, position, record))
        if len(self._readings) == _MAX_READINGS:
            self._readings, self._stride = self._readings[1::2], 2 * self._stride
        if progress is None or self._is_reported or len(self._readings) % 8:
            return []
        is_late = self._count >= 500 if progress.fraction_done is None else progress.fraction_done >= 0.5
        is_full = reading.total is not None and reading.used["RAM"] > 0.85 * reading.total
        if not (is_late or is_full) or not (active := self.current()):
            return []
        self._is_reported = True
        return [active]

    def add_batch(self, batch: RecordColumns, rows: Indices) -> None:
        """Reads only the records that would be kept."""
        earlier, self._count = self._count, self._count + len(rows)
        while self._count // self._stride >= _MAX_READINGS:
            self._readings, self._stride = self._readings[1::2], 2 * self._stride
        for count in range(self._stride * (len(self._readings) + 1), self._count + 1, self._stride):
            row = rows.item(count - earlier - 1)
            self._readings.append(_read(count, batch.position(row), batch.record(row, reads)))

    def current(self) -> ActiveFinding | None:
        return next((active for key in _MIN_GROWTH for active in self._growths(key)), None)

    def _growths(self, key: str) -> Iterator[ActiveFinding]:
        readings = [each for each in self._readings if key in each.used]
        for part in (0.75, 0.5, 0.33) if len(readings) >= _MIN_READINGS else ():
            size = int(len(readings) * part) // 5
            late = readings[-5 * size :]
            levels = [
                median(each.used[key] for each in late[start : start + size])
                for start in range(0, len(late), size)
            ]
            rises, growth = [b - a for a, b in pairwise(levels)], levels[-1] - levels[0]
            min_gib, fraction = _MIN_GROWTH[key]
            # Steady: each fifth is above the one before, and growth isn't levelling off as a warm-up's does.
            is_steady = min(rises) > growth / 12 and sum(rises[2:]) > 0.8 * sum(rises[:2])
            if size > 1 and is_steady and growth > max(min_gib, fraction * levels[0]):
                rate = sum(rises[2:]) / (late[4 * size].record_number - late[2 * size].record_number)
                yield _growth_finding(key, readings, rate, growth)


def _growth_finding(
    key: str, readings: Sequence[_MemoryReading], rate: float, growth: float
) -> ActiveFinding:
    """`rate` is in GiB per record. The growth began where its trend line meets the earlier, flat readings."""
    last = readings[-1]

    def growth_after(reading: _MemoryReading) -> float:
        return rate * (last.record_number - reading.record_number)

    now = median(each.used[key] + growth_after(each) for each in readings[-5:])
    above_trend = [each for each in readings if each.used[key] - (now - growth_after(each)) > growth / 8]
    flat = median(each.used[key] for each in above_trend[-5:]) if above_trend else None
    first = (
        readings[0] if flat is None else next((x for x in readings if now - growth_after(x) >= flat), last)
    )
    text = f"{key} has grown from {format_number(first.used[key])} to {format_number(last.used[key])} GiB; "
    total, used = (
        (last.gpu_total, last.used[key]) if key == "gpu_mem" else (last.total, last.used.get("RAM", 0))
    )
    if total is None:
        text += "the log doesn't say how much there is"
    else:
        records_left = max(total - used, 0) / rate
        when = _time_until(readings[0], last, records_left / (last.record_number - readings[0].record_number))
        text += f"at this rate the {format_number(total)} GiB run out {when}"
    return ActiveFinding("memory_growth", key, first.position, f"{text}. {_ADVICE}")


def _time_until(first: _MemoryReading, last: _MemoryReading, spans: float) -> str:
    """Describe the moment that is `spans` times (last - first) after `last`."""
    parts = []
    if first.time is not None and last.time is not None and 0 < spans * (last.time - first.time) < 1e9:
        parts.append(f"in {timedelta(seconds=round(spans * (last.time - first.time)))}")
    for unit, began, now in (
        ("step", first.position.step, last.position.step),
        ("epoch", first.position.epoch, last.position.epoch),
    ):
        if began is not None and now is not None and now > began:
            return ", ".join([*parts, f"near {unit} {now + spans * (now - began):,.0f}"])
    return parts[0] if parts else f"after {format_number(spans)} times as long again"


def _read(count: int, position: Position, record: RecordDict) -> _MemoryReading:
    used, total = {}, None
    if (process := finite_number(record.get("ram_process"))) is not None:
        used["ram_process"] = process
    with suppress(ValueError, KeyError):
        used["gpu_mem"] = read_size(record["gpu_mem"])
    with suppress(ValueError, KeyError):
        used["RAM"], total = read_ram(record["RAM"])
    time, gpu_total = finite_number(record.get("timestamp")), finite_number(record.get("gpu_total"))
    return _MemoryReading(count, position, time, used, total, gpu_total)
