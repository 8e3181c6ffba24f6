"""Names the block of the model in which a NaN or a jump began, from the `grad_norm/<block>` keys."""

from collections import deque
from collections.abc import Mapping
from statistics import median

from meters._health.finding import Position, finite_number, format_number
from meters.schemas._base import RecordDict
from meters.schemas._patterns import BLOCK_PREFIX

_BASELINE_RECORDS = 9
# Enough for a baseline and for the 10 records that `RiseRule` needs to notice a rise.
KEPT_RECORDS = _BASELINE_RECORDS + 11
_MIN_RISE = 2.0  # A block is named only if its norm has doubled.


class BlockNorms:
    """The latest records. Their norms are read only for a finding, since a model may have 100 blocks."""

    def __init__(self) -> None:
        self._records: deque[tuple[Position, RecordDict]] = deque(maxlen=KEPT_RECORDS)

    def add(self, position: Position, record: RecordDict) -> None:
        self._records.append((position, record))

    def describe_rise(self, since: Position) -> str:
        """A sentence on the block whose norm rose by the largest factor at `since`, or an empty string."""
        start = next((index for index, (at, _) in enumerate(self._records) if at is since), 0)
        records = [record for _, record in self._records]
        before, during = records[:start][-_BASELINE_RECORDS:], records[start : start + 2]
        rises = []
        for key in _block_keys(records[start]):
            earlier, later = _norms(before, key), _norms(during, key)
            if earlier and later and (usual := median(earlier)) > 0:
                rises.append((max(later) / usual, usual, max(later), key))
        rises.sort(reverse=True)
        if not rises or rises[0][0] < _MIN_RISE or (len(rises) > 1 and rises[0][0] == rises[-1][0]):
            return ""
        _, usual, peak, key = rises[0]
        change = f"to {format_number(peak)} from {format_number(usual)}"
        return f"The gradient norm rose most in {key.removeprefix(BLOCK_PREFIX)}, {change}"


def describe_first_nonfinite(record: RecordDict, counts: Mapping[str, int]) -> str:
    """A sentence on the block whose gradient turned non-finite first, or an empty string.

    The blocks with the highest count turned first. The backward pass carries a NaN to all earlier blocks,
    so it arose in the last of them.
    """
    # A frozen or unused block never turns, which says nothing about the others.
    trained = {key: counts.get(key, 0) for key in _block_keys(record) if record[key] or counts.get(key)}
    highest = max(trained.values(), default=0)
    first = [key for key, count in trained.items() if count == highest]
    # If no later block stayed finite, all turned at once, or the keys are no longer in the model's order.
    if len(first) == len(trained) or (len(first) > 1 and first[-1] == list(trained)[-1]):
        return ""
    return f"The gradient turned non-finite first in {first[-1].removeprefix(BLOCK_PREFIX)}"


def is_block_key(key: str) -> bool:
    return key.startswith(BLOCK_PREFIX)


def _block_keys(record: RecordDict) -> list[str]:
    """In the model's order."""
    return [key for key in record if key.startswith(BLOCK_PREFIX)]


def _norms(records: list[RecordDict], key: str) -> list[float]:
    return [norm for record in records if (norm := finite_number(record.get(key))) is not None]
