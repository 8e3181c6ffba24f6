"""The rules for a finite loss that has `diverged`. Thresholds are relative: no scale of loss is assumed."""

from collections import deque
from collections.abc import Callable
from statistics import median

import numpy as np

from meters._health.batch import Floats, Indices, Quiet, first_of
from meters._health.finding import ActiveFinding, Position, format_number
from meters._health.losses.baseline import Baseline
from meters._health.losses.blocks import KEPT_RECORDS, BlockNorms
from meters._health.losses.nans import NanRule
from meters._health.losses.onset import DIVERGED_ADVICE, Onset
from meters._health.losses.rise_context import RiseContext
from meters._health.losses.spikes import SpikeRule
from meters._health.windows import SortedWindows
from meters.schemas._base import RecordDict

_WINDOW = 10  # The loss's level is the median of this many records.
_HOLD_RECORDS = 8  # A rise is a divergence once it has lasted this many records.
_BLOWUP_RECORDS = 3

_PositionAt = Callable[[int], Position]  # From an index into the values that are being skipped.
_FindOnset = Callable[[Position], Onset]  # From the first record that has risen.


class RiseRule:
    """A lasting rise of the loss above its earlier baseline."""

    def __init__(self, key: str, context: RiseContext, find_onset: _FindOnset) -> None:
        self._key, self._context, self._find_onset = key, context, find_onset
        self._recent: deque[tuple[float, Position]] = deque(maxlen=_WINDOW)
        self._baseline = Baseline()
        self._first: float | None = None
        self._onset: Onset | None = None
        self._held = 0
        self._began_with_warm_up = False
        self.active: ActiveFinding | None = None  # `diverged`; or while the rate rises, a `spike`.

    def add(self, position: Position, value: float) -> ActiveFinding | None:
        """Returns `diverged` when a rise has stayed, and a spike if it comes back after all."""
        recent, baseline, onset = self._recent, self._baseline, self._onset
        if self._first is None:
            self._first = value
        if len(recent) == _WINDOW and onset is None:
            baseline.add(recent[0][0])
        recent.append((value, position))
        if onset is None:
            if value > baseline.limit and self._level() > baseline.limit:
                self._begin(next(at for x, at in recent if x > baseline.halfway))
            return None
        if self._level() < baseline.halfway:
            active, self.active, self._onset = self.active, None, None
            what = f"{self._key} stayed far above {format_number(baseline.level)} until {position}"
            return active and onset.finding("spike", self._key, f"{what}, and came back")
        self._held += 1
        return self._judge(onset) if self._held >= _HOLD_RECORDS else None

    @property
    def has_risen(self) -> bool:
        return self._onset is not None

    @property
    def can_skip(self) -> bool:
        """Not while a rise waits for its verdict."""
        if self._onset is None:
            return self._baseline.is_set
        return self.active is not None and self.active.kind == "diverged"

    def quiet(self, values: Floats, position_at: _PositionAt) -> Quiet:
        """The records before the loss may rise; or once it has diverged, before it comes back."""
        history, onset = np.append([x for x, _ in self._recent], values), self._onset
        if onset is None:
            limits, advance_baseline = self._baseline.least_limits(history[: len(values)])
            events = np.flatnonzero(values > limits)
            if len(events):
                events = events[_levels_after(history, events) > limits[events]]
        else:
            events = np.flatnonzero(_levels_after(history, np.arange(len(values))) < self._baseline.halfway)

        def advance(count: int) -> None:
            latest = range(max(count - _WINDOW, 0), count)
            self._recent.extend((values.item(index), position_at(index)) for index in latest)
            if onset is None:
                advance_baseline(count)
            else:
                self._held += count
                self._judge(onset)

        return Quiet(first_of(events, len(values)), advance)

    def add_val(self) -> None:
        """A val pass may show that a rise does no harm, even after it was reported."""
        if self._onset is None or not self._may_be_harmless():
            return
        if self._context.val.change_above(self._baseline.halfway) == "better":
            self._accept()

    def _level(self) -> float:
        return median([x for x, _ in self._recent])

    def _begin(self, since: Position) -> None:
        self._onset, self._held = self._find_onset(since), 0
        is_warming_up = self._context.warm_up.records_since <= _WINDOW
        self._began_with_warm_up = is_warming_up and not self._baseline.has_fallen

    def _judge(self, onset: Onset) -> ActiveFinding | None:
        context, baseline = self._context, self._baseline
        had_diverged = self.active is not None and self.active.kind == "diverged"
        what = (
            f"{self._key} has risen to {format_number(self._level())}, from {format_number(baseline.level)}"
        )
        if not had_diverged and self._may_be_harmless():
            if context.is_learning_above(baseline.halfway):
                self._accept()
                return None
            if context.warm_up.is_rising:  # The verdict waits until the rate has peaked.
                if not self._began_with_warm_up:
                    self.active = onset.finding("spike", self._key, f"{what}, while the learning rate rises")
                return None
            # Some losses start low and grow with the warm-up, as a detector's does when it finds matches.
            if self._began_with_warm_up and context.val.change_above(baseline.halfway) != "worse":
                self._accept()
                return None
        self.active = onset.finding("diverged", self._key, what, DIVERGED_ADVICE)
        return None if had_diverged else self.active

    def _may_be_harmless(self) -> bool:
        return self._level() <= _blowup_limit(self._first or 0.0)

    def _accept(self) -> None:
        """The risen loss becomes the baseline, so a further rise is still found."""
        self._baseline, self._onset, self.active = Baseline(), None, None


def _levels_after(history: Floats, rows: Indices) -> Floats:
    """`history` has a full window before the first row."""
    return SortedWindows.of(history, rows + _WINDOW + 1, _WINDOW).median()


class BlowupRule:
    """A loss that grows from the first record, and so has no baseline for `RiseRule`."""

    def __init__(self, key: str, find_onset: _FindOnset) -> None:
        self._key, self._find_onset = key, find_onset
        self._first: float | None = None
        self._onset: Onset | None = None
        self._count = 0
        self.active: ActiveFinding | None = None

    def add(self, position: Position, value: float) -> ActiveFinding | None:
        first = self._first = value if self._first is None else self._first
        if first <= 0 or value <= _blowup_limit(first):
            self._onset, self._count, self.active = None, 0, None
            return None
        self._onset, self._count = self._onset or self._find_onset(position), self._count + 1
        if self._count >= _BLOWUP_RECORDS:
            what = (
                f"{self._key} has risen to {format_number(value)}, from {format_number(first)} at the start"
            )
            self.active = self._onset.finding("diverged", self._key, what, DIVERGED_ADVICE)
        return self.active if self._count == _BLOWUP_RECORDS else None

    @property
    def can_skip(self) -> bool:
        return self._first is not None and (self._onset is None or self.active is not None)

    def quiet(self, values: Floats, position_at: _PositionAt) -> Quiet:
        """The records before the loss crosses the limit, either way."""
        first = self._first or 0.0
        is_above = (values > _blowup_limit(first)) & (first > 0)

        def advance(count: int) -> None:
            self.add(position_at(count - 1), values.item(count - 1))

        return Quiet(first_of(np.flatnonzero(is_above != (self.active is not None)), len(values)), advance)


def _blowup_limit(first: float) -> float:
    """No warm-up, metric or reward explains a loss above this."""
    return 100 * abs(first) + 10


class MainLossRules:
    """The rules for spikes, rises, blow-ups and NaNs, applied to a run's main loss."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.context, self._blocks = RiseContext(), BlockNorms()
        self.nans = NanRule(key)
        self._spikes = SpikeRule(key, self._blocks)
        self._rise = RiseRule(key, self.context, self._find_onset)
        self._blowup = BlowupRule(key, self._find_onset)

    def add(self, position: Position, value: float, record: RecordDict) -> list[ActiveFinding]:
        self._blocks.add(position, record)
        found = self.nans.add(position, value)
        had_diverged = self._blowup.active or (self._rise.active and self._rise.active.kind == "diverged")
        spike = self._spikes.add(position, value, record)
        rise, blowup = self._rise.add(position, value), self._blowup.add(position, value)
        # Report a divergence once, whichever rule sees it first.
        if not had_diverged and (new := blowup or rise or spike):
            found.append(new)
        elif rise and rise.kind == "spike":
            found.append(rise)
        return found

    @property
    def can_skip(self) -> bool:
        return self._spikes.can_skip and self._rise.can_skip and self._blowup.can_skip

    @property
    def has_risen(self) -> bool:
        """If so, a val pass may change the verdict."""
        return self._rise.has_risen

    def skip(
        self, values: Floats, peaks: Floats, record_at: Callable[[int], tuple[Position, RecordDict]]
    ) -> int:
        """Passes the finite losses before the first at which something may happen. Returns how many."""
        latest: dict[int, tuple[Position, RecordDict]] = {}

        def position_at(index: int) -> Position:
            return latest[index][0]

        spikes = self._spikes.quiet(values, peaks)
        values = values[: spikes.length]
        others = self._rise.quiet(values, position_at), self._blowup.quiet(values, position_at)
        count = min(each.length for each in others)
        if count:
            for index in range(max(count - KEPT_RECORDS, 0), count):
                latest[index] = record_at(index)
                self._blocks.add(*latest[index])
            self.nans.add(position_at(count - 1), values.item(count - 1))
            for each in (spikes, *others):
                each.advance(count)
        return count

    def add_nonfinite(self, onset: Onset, count: int) -> list[ActiveFinding]:
        spike = self._spikes.finish()
        return [*([spike] if spike else []), *self.nans.add_nonfinite(onset, count)]

    def add_val(self, record: RecordDict, train_loss: float) -> None:
        self.context.val.add(record, train_loss)
        self._rise.add_val()

    def current(self) -> ActiveFinding | None:
        """The finding that is active at the last record, if any. A divergence comes before a spike."""
        active = [each for each in (self.nans.active, self._rise.active, self._blowup.active) if each]
        if active:
            return next((each for each in active if each.kind == "diverged"), active[0])
        is_learning = self.context.is_learning_above(self._spikes.twice_the_level)
        return self._spikes.current(is_explained=is_learning or self.context.warm_up.is_rising)

    def _find_onset(self, since: Position) -> Onset:
        """A rise that began with a jump has that jump's step."""
        jump = self._spikes.jump
        if jump is not None and not since.is_before(jump.position):
            return jump
        return Onset(since, block=self._blocks.describe_rise(since))
