"""The rule for `straggler`: one rank keeps spending much longer than the others in one part of the step."""

from collections import deque
from itertools import chain
from statistics import median
from typing import NamedTuple

import numpy as np

from meters._health.batch import Indices, RecordColumns
from meters._health.finding import ActiveFinding, Position, finite_number, format_number
from meters._health.resources.slowdown import JITTER
from meters.schemas._base import RecordDict
from meters.schemas._patterns import SLOWEST_LAG_PREFIX, SLOWEST_RANK_PREFIX

_WINDOW = 10  # Records. The same rank lags in at least 80% of them.
_STEP_SHARE = 0.2  # It lags by at least 20% of a step, by `JITTER`,
_PART_SHARE = 0.5  # and by half of the ranks' mean time in that part.
_MIN_ITER_RECORDS, _MIN_STEPS, _MIN_SECONDS = 3, 10, 0.25  # Less may be one hiccup.
_OWN_TIMES = 100
_KEYS = frozenset({"_type", "ranks", "world_size", "duration", "dt"})


def reads(key: str) -> bool:
    return key in _KEYS or key.startswith(("dt_", SLOWEST_RANK_PREFIX, SLOWEST_LAG_PREFIX))


class _Span(NamedTuple):
    position: Position  # Of its first step.
    steps: int
    seconds: float


class _Lag(NamedTuple):
    part: str
    rank: int
    seconds: float
    span: _Span


class StragglerRule:
    """It follows reduced iteration records, or without `sync_iters`, epoch records."""

    def __init__(self) -> None:
        # For each record, the parts in which a rank lags.
        self._lags: deque[list[_Lag]] = deque(maxlen=_WINDOW)
        self._step: int | None = None  # Of the last record.
        self._has_iterations = False
        self._own_times: deque[float] = deque(
            maxlen=_OWN_TIMES
        )  # This epoch's `dt`, from the rank that writes.
        self.finding: ActiveFinding | None = None

    def add(self, position: Position, record: RecordDict) -> list[ActiveFinding]:
        ranks, is_iteration = finite_number(record.get("ranks")) or 1, record["_type"] == "train_iter"
        if ranks < 2 and is_iteration and "world_size" in record:
            self._own_times.append(finite_number(record.get("dt")) or 0.0)
        if ranks < 2 or (self._has_iterations and not is_iteration):
            return []
        self._has_iterations = is_iteration
        span = self._span_of(position, record)
        if span is None:
            return []
        self._lags.append(_lags_in(record, span, self._take_hiccups(span)))
        earlier, lasting = self.finding, self._lasting()
        self.finding = _describe(lasting, record) if lasting else None
        if earlier and self.finding and earlier.key == self.finding.key:
            self.finding = self.finding._replace(position=earlier.position)
        return [self.finding] if self.finding and not earlier else []

    def add_batch(self, batch: RecordColumns, rows: Indices) -> None:
        is_reduced, is_iteration = batch.numbers("ranks")[rows] >= 2, batch.of_type("train_iter")[rows]
        own = rows[~is_reduced & is_iteration & batch.has("world_size")[rows]]
        reduced = rows[is_reduced]
        if not len(own) and _ends_without_finding(
            batch, latest := rows[is_reduced & is_iteration][-2 * _WINDOW :]
        ):
            reduced = latest
        times, start = np.nan_to_num(batch.numbers("dt")[own]), 0
        for row, stop in zip(reduced.tolist(), own.searchsorted(reduced).tolist(), strict=True):
            self._own_times.extend(times[start:stop][-_OWN_TIMES:].tolist())
            self.add(batch.position(row), batch.record(row, reads))
            start = stop
        self._own_times.extend(times[start:][-_OWN_TIMES:].tolist())

    def _span_of(self, position: Position, record: RecordDict) -> _Span | None:
        dt, step = finite_number(record.get("dt")), position.step
        if not dt or dt < 0 or step is None:
            return None
        earlier, self._step = self._step, step
        if earlier is None and record["_type"] == "train_iter":
            return None  # The first record holds the warm-up.
        # A log may begin at a resume, so an epoch's steps are also limited by its duration.
        steps = min(
            step - (earlier or 0), round(min((finite_number(record.get("duration")) or 1e18) / dt, 1e18))
        )
        return _Span(position._replace(step=step - steps + 1), steps, steps * dt) if steps > 0 else None

    def _take_hiccups(self, span: _Span) -> float:
        """An epoch's seconds beyond its usual steps'. One long wait on any rank adds to these."""
        times = list(self._own_times)
        self._own_times.clear()
        return max(span.seconds - span.steps * median(times), 0.0) if len(times) >= _MIN_ITER_RECORDS else 0.0

    def _lasting(self) -> list[list[_Lag]]:
        """For each part and rank that keeps lagging, its lags."""
        if self._has_iterations and len(self._lags) < _MIN_ITER_RECORDS:
            return []
        by_part_and_rank: dict[tuple[str, int], list[_Lag]] = {}
        for lag in chain.from_iterable(self._lags):
            by_part_and_rank.setdefault((lag.part, lag.rank), []).append(lag)
        return [
            lags
            for lags in by_part_and_rank.values()
            if len(lags) >= 0.8 * len(self._lags)
            and sum(lag.span.steps for lag in lags) >= _MIN_STEPS
            and _total(lags) >= _MIN_SECONDS
        ]


def _ends_without_finding(batch: RecordColumns, rows: Indices) -> bool:
    """Whether these records alone fill the window, and show no straggler. Then no earlier one matters."""
    rule = StragglerRule()
    for row in rows.tolist():
        rule.add(batch.position(row), batch.record(row, reads))
    return len(rule._lags) == _WINDOW and rule.finding is None


def _lags_in(record: RecordDict, span: _Span, hiccups: float) -> list[_Lag]:
    lags = []
    for part in (
        key.removeprefix(SLOWEST_LAG_PREFIX) for key in record if key.startswith(SLOWEST_LAG_PREFIX)
    ):
        rank, seconds = (
            finite_number(record.get(SLOWEST_RANK_PREFIX + part)),
            finite_number(record[SLOWEST_LAG_PREFIX + part]) or 0.0,
        )
        mean = finite_number(record.get(f"dt_{part}")) or 0.0
        if rank is not None and seconds - hiccups > max(
            _STEP_SHARE * span.seconds, _PART_SHARE * mean * span.steps, JITTER * span.steps
        ):
            lags.append(_Lag(part, int(rank), seconds, span))
    return lags


def _total(lags: list[_Lag]) -> float:
    return sum(lag.seconds for lag in lags)


def _describe(lasting: list[list[_Lag]], record: RecordDict) -> ActiveFinding:
    # A fast rank looks slow in the section where it waits. That is never the loader, and usually `backward`.
    lags = max(
        lasting, key=lambda lags: (lags[0].part == "data", "backward" not in lags[0].part, _total(lags))
    )
    part, rank, _, first = lags[0]
    per_step = _total(lags) / sum(lag.span.steps for lag in lags)
    share = min(_total(lags) / sum(lag.span.seconds for lag in lags), 1.0)
    who = f"rank {rank} of the meter's group" if "world_size" in record else f"rank {rank}"
    longer = f"{format_number(per_step)} s longer than the others"
    if part == "data":
        detail = (
            f"{who} waits {longer} for its loader, {share:.0%} of a step. Try benchmark_loader on that rank"
        )
    else:
        detail = f"{who} spends {longer} in the section {part}, {share:.0%} of a step"
        if record["ranks"] < 4:  # Among more, the others' median has the wait too.
            detail += ", unless it waits there for another rank"
    return ActiveFinding("straggler", f"dt_{part}", first.position, detail)
