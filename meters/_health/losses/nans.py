"""NaNs and infinities in a loss: whether they last, and the step at which they began."""

from collections import Counter
from collections.abc import Mapping

from meters._health.finding import ActiveFinding, Position, finite_number, format_number
from meters._health.losses import blocks
from meters._health.losses.onset import DIVERGED_ADVICE, Onset, step_in
from meters.schemas._base import RecordDict
from meters.schemas._patterns import is_gradient_norm

NANS_TO_REPORT = 3


class NanRule:
    """A loss that is NaN or infinite. `label` names it in messages."""

    def __init__(self, key: str, label: str | None = None) -> None:
        self._key, self._label = key, label or key
        self._last: float | None = None
        self._count = 0
        self._onset: Onset | None = None
        self.active: ActiveFinding | None = None

    def add(self, position: Position, value: float) -> list[ActiveFinding]:
        """Returns a spike, if the loss is finite again."""
        onset, self._onset, self.active, self._count, self._last = self._onset, None, None, 0, value
        if onset is None:
            return []
        what = f"{self._label} was NaN or infinite, and came back at {position}"
        return [onset.finding("spike", self._key, what, DIVERGED_ADVICE)]

    def add_nonfinite(self, onset: Onset, count: int) -> list[ActiveFinding]:
        if self.active is None:
            after = "" if self._last is None else f", after {format_number(self._last)}"
            what = f"{self._label} is NaN or infinite{after}"
            self._onset, self.active = onset, onset.finding("diverged", self._key, what, DIVERGED_ADVICE)
        before, self._count = self._count, self._count + count
        return [self.active] if before < NANS_TO_REPORT <= self._count else []


class NanOnsets:
    """Follows the `nonfinite` counts of train records.

    A median leaves NaNs out, so a loss turns null a record or more after they began. A key's onset is in
    the first of the unbroken series of records that count some.
    """

    def __init__(self) -> None:
        self.new_counts: dict[str, int] = {}  # The last record's, without those that were counted before.
        self._onsets: dict[str, Onset] = {}
        self._this_epoch: Counter[str] = Counter()  # Summed over the epoch's iteration records.
        self._previous: RecordDict = {}
        self._previous_step: int | None = None

    @property
    def is_idle(self) -> bool:
        """Whether a record without counts changes nothing but which record came last."""
        return not (self._onsets or self.new_counts or self._this_epoch)

    def add(self, position: Position, record: RecordDict) -> None:
        if self._onsets or self.new_counts or record.get("nonfinite") or record["_type"] != "train_iter":
            self._add_counts(position, record)
        self._previous, self._previous_step = record, position.step

    def skip(self, counts: Mapping[str, int]) -> None:
        """The sums of iteration records that count the same keys as the one before and the one after."""
        self._this_epoch.update(counts)

    def onset(self, key: str, position: Position) -> Onset:
        """In another tool's log, which has no counts, it is the record at `position`."""
        return self._onsets.get(key) or Onset(position)

    def _add_counts(self, position: Position, record: RecordDict) -> None:
        counts = nonfinite_counts(record)
        if record["_type"] == "train_iter":
            self._this_epoch.update(counts)
            kept = {}
        else:
            # An epoch's counts include those of its iteration records. The rest came after the last of them.
            counts, self._this_epoch = Counter(counts) - self._this_epoch, Counter()
            kept = self._onsets if self._previous.get("_type") == "train_iter" else {}
        self._onsets = kept | {
            key: self._onsets.get(key) or self._new_onset(key, position, record, counts)
            for key in counts
            if not is_gradient_norm(key)
        }
        self.new_counts = counts

    def _new_onset(self, key: str, position: Position, record: RecordDict, counts: dict[str, int]) -> Onset:
        steps = self._steps(key, position, record)
        # A gradient turns one step before the loss does, so it may have been the last span's last. Any other
        # infinite gradient of that span has passed, as under a `GradScaler`.
        began_with_span = steps is not None and steps[0] - 1 == self._previous_step
        if began_with_span and self._previous.get("grad_norm", 0) is None:
            counts = Counter(counts) + Counter(self.new_counts)
        return Onset(position, steps, blocks.describe_first_nonfinite(record, counts))

    def _steps(self, key: str, position: Position, record: RecordDict) -> tuple[int, int] | None:
        """The first and last step at which the key's NaNs may have begun."""
        last = position.step
        if last is None:
            return None
        if self._previous_step is not None:
            first = min(self._previous_step + 1, last)
        else:
            first = min(max(last - (position.iter or last) + 1, 1), last)
        exact = step_in(record, "nonfinite_step")
        is_of_key = key == "loss" or "loss" not in nonfinite_counts(record)
        return (exact, exact) if exact is not None and is_of_key and first <= exact <= last else (first, last)


def ends_in_nans(record: RecordDict, position: Position) -> bool:
    """Whether the loss was NaN in the span's last steps, though its median is of earlier, finite ones."""
    count = nonfinite_counts(record).get("loss", 0)
    if count < NANS_TO_REPORT or "loss_max" not in record:
        return False
    if record["loss_max"] is None:
        return True
    first, peak = step_in(record, "nonfinite_step"), step_in(record, "loss_max_step")
    if first is None or position.step is None or (peak is not None and peak >= first):
        return False
    # Exactly one for each step and rank: a loss by sample can count more, and still have finite values.
    steps = position.step - first + 1
    return steps >= NANS_TO_REPORT and count == steps * (finite_number(record.get("ranks")) or 1)


def nonfinite_counts(record: RecordDict) -> dict[str, int]:
    return read_counts(record.get("nonfinite"))


def read_counts(counts: object) -> dict[str, int]:
    if not isinstance(counts, dict):
        return {}
    return {str(key): int(count) for key, count in counts.items() if (finite_number(count) or 0) >= 1}


def nans_in(record: RecordDict, key: str) -> int:
    """The key's NaN count. We write it in `nonfinite`, since our null may just be an empty window.

    In other tools' logs, a null is one NaN.
    """
    if "nonfinite" in record:
        return nonfinite_counts(record).get(key, 0)
    return int(not isinstance(record.get(key), str | list | dict | bool))
