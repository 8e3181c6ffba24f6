"""Picks out a run's train and val losses, and feeds each to the rules that apply to it."""

from collections import deque
from statistics import median

from meters._health.batch import (
    MIN_STRETCH,
    TRAIN_TYPES,
    Indices,
    RecordColumns,
    next_row,
    rows_in,
    skip_or_add,
)
from meters._health.finding import ActiveFinding, Position, finite_number, is_loss, loss_key
from meters._health.losses.blocks import is_block_key
from meters._health.losses.columns import LossColumns
from meters._health.losses.divergence import MainLossRules
from meters._health.losses.nans import (
    NANS_TO_REPORT,
    NanOnsets,
    NanRule,
    ends_in_nans,
    nans_in,
    nonfinite_counts,
)
from meters._health.losses.onset import Onset
from meters._health.losses.overfit import OverfitRule
from meters._health.losses.rise_context import REWARD_KEYS, metric_sign
from meters._health.restarts.checkpoint import Checkpoint
from meters.schemas._base import RecordDict
from meters.schemas._patterns import is_gradient_norm

_MAX_RULES = 32  # Bounds memory: the most val sets, and the most secondary losses.
_TRAIN_WINDOW = 9  # A val pass is compared with the median of this many train losses.
_KEYS = frozenset({"_type", "_v", "name", "nonfinite", "nonfinite_step", "ranks", "lr", *REWARD_KEYS})


def reads(key: str) -> bool:
    return "loss" in key.lower() or key in _KEYS or is_gradient_norm(key) or metric_sign(key) != 0


class LossRules:
    def __init__(self, main: MainLossRules | None = None, kind: str | None = None) -> None:
        self.main, self.kind = main, kind  # The main loss, and the type of the records that it is read from.
        self._recent: deque[float] = deque(maxlen=_TRAIN_WINDOW)
        self._position = Position()  # Of the last train record.
        self._onsets = NanOnsets()
        self._others: dict[tuple[str, str], NanRule] = {}  # By phase and key, or type and name.
        self._overfits: dict[tuple[str, str], OverfitRule] = {}

    def add_train(self, record: RecordDict, position: Position) -> list[ActiveFinding]:
        """Follows the loss of iteration records; until one has had a loss, that of epoch records."""
        kind, main = record["_type"], self.main
        self._onsets.add(position, record)
        self._position = position
        if self.kind == "train_iter" and kind != self.kind:
            return self._add_epoch_record(position)
        if (main is None or kind != self.kind) and (key := loss_key(record)):
            main = self.main = MainLossRules(key)
            self.kind = kind
        if main:
            main.context.add_train(record)
        found = self._add_main(main, record, position) if main and main.key in record else []
        if self._others or None in record.values():
            found += self._add_others(record, position)
        return found

    def add_val(self, record: RecordDict, position: Position) -> list[ActiveFinding]:
        key, name = loss_key(record), None if record.get("name") is None else str(record["name"])
        if self.main is None or not self._recent:
            return []
        # Our val meter's step may count its own batches.
        step = self._position.step if "_v" in record or position.step is None else position.step
        position = Position(step, position.epoch or self._position.epoch)
        train_loss = median(self._recent) if self.kind == "train_iter" else self._recent[-1]
        self.main.add_val(record, train_loss)
        if key is None:
            return []
        rule_id = record["_type"], str(name)
        if (value := finite_number(record[key])) is None:
            # A val loss that was never finite is a bug in the evaluation, not a divergence.
            count = nans_in(record, key) if rule_id in self._overfits else 0
            return self._add_nans(rule_id, NanRule(key, f"the val {key}"), Onset(position), count)
        self._others.pop(rule_id, None)
        if rule_id not in self._overfits and len(self._overfits) >= _MAX_RULES:
            return []
        return self._overfits.setdefault(rule_id, OverfitRule(key, name)).add(position, value, train_loss)

    def add_batch(self, batch: RecordColumns, rows: Indices) -> list[ActiveFinding]:
        """`rows` are train records and val passes. Returns the spikes, and may leave out other findings."""
        found: list[ActiveFinding] = []
        columns: LossColumns | None = None

        def add(index: int) -> None:
            record, position = batch.record(row := rows.item(index), reads), batch.position(row)
            found.extend(
                (self.add_train if record["_type"] in TRAIN_TYPES else self.add_val)(record, position)
            )

        def skip(start: int, stop: int) -> int:
            nonlocal columns
            # A run's first records name its loss, and with it the columns.
            if not self._can_skip() or (self.main is None and start < MIN_STRETCH):
                return start
            key = self.main.key if self.main else None
            if columns is None or (columns.key, columns.kind) != (key, self.kind):
                columns = LossColumns(batch, rows, key, self.kind, follows_counts=not self._onsets.is_idle)
            return self._skip(columns, start, stop, found)

        skip_or_add(0, len(rows), skip, add)
        return found

    def current(self) -> list[ActiveFinding]:
        """The findings active at the last record. A NaN spreads to every loss, so one divergence is kept."""
        active = self.main.current() if self.main else None
        if active is None or active.kind != "diverged":
            active = next((each.active for each in self._others.values() if each.active), active)
        return [each for each in (active, *(rule.active for rule in self._overfits.values())) if each]

    def resumed_at(self, checkpoint: Checkpoint) -> "LossRules":
        """The rules for a resumed run. A divergence from before the checkpoint is kept."""
        if not checkpoint.discards(self._position):  # No work was lost, as where only the steps start again.
            self._onsets = NanOnsets()
            return self
        active = self.main.current() if self.main else None
        is_kept = active and active.kind == "diverged" and not checkpoint.discards(active.position)
        return LossRules(self.main, self.kind) if is_kept else LossRules()

    def _can_skip(self) -> bool:
        if any(phase == "train" and rule.active for (phase, _), rule in self._others.items()):
            return False
        return self.main is None or self.main.nans.active is not None or self.main.can_skip

    def _skip(self, columns: LossColumns, start: int, stop: int, found: list[ActiveFinding]) -> int:
        """Passes a stretch in which the main loss is uneventful, or else stays NaN."""
        main, is_nan = self.main, self.main is not None and self.main.nans.active is not None
        stop = next_row(columns.recoveries if is_nan else columns.nans, start, stop)
        if main and main.has_risen and not is_nan:
            stop = next_row(columns.val_passes, start, stop)
        if stop - start < MIN_STRETCH:
            return start
        first, end = columns.finite.searchsorted([start, stop]).tolist()
        if main and first < end:
            finite = columns.finite[first:end]
            count = main.skip(
                columns.values[first:end],
                columns.peaks[first:end],
                lambda index: columns.at(finite.item(index), is_block_key),
            )
            stop = finite.item(count) if count < len(finite) else stop
        if main:
            main.context.warm_up.add_all(columns.rates(start, stop))
            main.context.reward.add_all(columns.rewards(start, stop).tolist())
        for (phase, key), rule in self._others.items():
            if phase == "train" and (last := columns.last_finite(key, start, stop)):
                rule.add(*last)
        for index, skipped in columns.counted(start, stop):
            if skipped:
                self._onsets.skip(skipped)
            self._onsets.add(*columns.at(index, reads))
        for index in rows_in(columns.val_passes, start, stop).tolist():
            self._pass_train_records(columns, start, index)
            position, record = columns.at(index, reads)
            found += self.add_val(record, position)
            start = index
        self._pass_train_records(columns, start, stop)
        return stop

    def _pass_train_records(self, columns: LossColumns, start: int, stop: int) -> None:
        """Keeps up what a val pass is compared with."""
        first, end = columns.finite.searchsorted([start, stop]).tolist()
        self._recent.extend(columns.values[max(first, end - _TRAIN_WINDOW) : end].tolist())
        self._position = columns.last_train_position(start, stop) or self._position

    def _add_main(self, rule: MainLossRules, record: RecordDict, position: Position) -> list[ActiveFinding]:
        value = finite_number(record[rule.key])
        if rule.key == "loss" and record.get("nonfinite") and ends_in_nans(record, position):
            value = None
        # Transformers leaves NaNs out of its mean, which makes it 0. The gradient norm still shows them.
        if value is not None and (value or record.get("grad_norm", 0) is not None or "nonfinite" in record):
            self._recent.append(value)
            return rule.add(position, value, record)
        count = nans_in(record, rule.key)
        return rule.add_nonfinite(self._onsets.onset(rule.key, position), count) if count else []

    def _add_epoch_record(self, position: Position) -> list[ActiveFinding]:
        """Only the epoch's count shows the NaNs that came after its last log point."""
        if self.main is None or (unseen := self._onsets.new_counts.get(self.main.key, 0)) < NANS_TO_REPORT:
            return []
        return self.main.add_nonfinite(self._onsets.onset(self.main.key, position), unseen)

    def _add_others(self, record: RecordDict, position: Position) -> list[ActiveFinding]:
        """NaNs in secondary losses, as of a GAN. If no key is named as a loss, any key in `nonfinite`."""
        found, counts, main = [], nonfinite_counts(record), self.main and self.main.key
        for key in counts if self.main is None else filter(is_loss, record):
            if key in record and record[key] is None and key != main and not is_gradient_norm(key):
                onset = self._onsets.onset(key, position)
                found += self._add_nans(("train", key), NanRule(key), onset, nans_in(record, key))
        for (phase, key), rule in self._others.items():
            # An epoch's mean may be of values from before the NaNs.
            may_recover = phase == "train" and (key not in counts or record["_type"] == "train_iter")
            if may_recover and (value := finite_number(record.get(key))) is not None:
                found += rule.add(position, value)
        return found

    def _add_nans(
        self, rule_id: tuple[str, str], new: NanRule, onset: Onset, count: int
    ) -> list[ActiveFinding]:
        rule = self._others.get(rule_id, new)
        every = [*self._others.values(), *([self.main.nans] if self.main else [])]
        is_reported = any(each.active for each in every if each is not rule)
        if not count or is_reported or (rule is new and len(self._others) >= _MAX_RULES):
            return []
        self._others[rule_id] = rule
        return rule.add_nonfinite(onset, count)
