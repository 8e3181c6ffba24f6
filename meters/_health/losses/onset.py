"""Where a fault of the loss began."""

from typing import NamedTuple

from meters._health.finding import ActiveFinding, FindingKind, Position, whole_number
from meters.schemas._base import RecordDict

DIVERGED_ADVICE = "Look at the learning rate and the gradient norm before it"


class Onset(NamedTuple):
    position: Position  # Of the first record that shows the fault.
    steps: tuple[int, int] | None = None  # The first and last step at which it may have begun.
    block: str = ""  # A sentence on the block of the model, if one stands out.

    def finding(self, kind: FindingKind, key: str, what: str, advice: str = "") -> ActiveFinding:
        detail = ". ".join(filter(None, (what, self.block, advice)))
        return ActiveFinding(kind, key, self.position, detail, self.steps)


def step_in(record: RecordDict, key: str) -> int | None:
    return whole_number(record.get(key))
