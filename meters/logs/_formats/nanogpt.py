"""What nanoGPT prints."""

import re
from collections.abc import Iterator, Sequence

from meters.logs._decode.batch import Batch
from meters.logs._decode.item import Item
from meters.logs._decode.literals import NUMBER
from meters.logs._formats.base import (
    Format,
    TextRow,
    in_columns,
    plain_lines,
)
from meters.logs._formats.phases import Rows

_ITER = re.compile(
    rf"\biter ([0-9]{{1,15}}): loss ({NUMBER}),.{{0,80}}? ?time ({NUMBER}) ?ms(?:, mfu ({NUMBER})%)?"
)
_EVAL = re.compile(rf"\bstep ([0-9]{{1,15}}): train loss ({NUMBER}), val loss ({NUMBER})")


class NanoGpt(Format):
    name, marker = "nanoGPT", rb"iter [0-9]+: loss|step [0-9]+: train loss"

    @classmethod
    def matches(cls, item: Item) -> bool:
        return bool(_ITER.search(item.text) or _EVAL.search(item.text))

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        return in_columns(row for line in plain_lines(batches) for row in _rows_on(*line))


def _rows_on(order: int, line: int, text: str) -> Iterator[TextRow]:
    for step, train_loss, loss in _EVAL.findall(text):
        yield TextRow(
            order, line, {"step": int(step), "loss": loss, "train_loss": train_loss}, kind="val_epoch"
        )
    for step, loss, time, mfu in _ITER.findall(text):
        known = float(mfu) if mfu and float(mfu) >= 0 else None  # It is -100 until it is measured.
        yield TextRow(order, line, {"step": int(step), "loss": loss, "dt": float(time) / 1000, "mfu": known})
