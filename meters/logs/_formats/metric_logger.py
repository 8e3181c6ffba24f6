"""What torchvision's MetricLogger prints, and its copies in DETR, DeiT and MAE."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from meters.logs._decode.batch import Batch
from meters.logs._decode.dtypes import progress
from meters.logs._decode.item import Item
from meters.logs._decode.literals import NUMBER, read_number
from meters.logs._formats.base import (
    Format,
    TextRow,
    in_columns,
    plain_lines,
    with_standard_names,
)
from meters.logs._formats.phases import Rows
from meters.schemas._fields import read_eta_seconds

_PROGRESS = (
    r"\[ *([0-9]{1,15})/([0-9]{1,15})\]\s+eta: ((?:[0-9]{1,6} days?, )?[0-9]{1,2}:[0-5][0-9]:[0-5][0-9])"
)
_EPOCH = re.compile(rf"[Ee]poch: ?\[([0-9]{{1,9}})(?:/([0-9]{{1,9}}))?\]\s+{_PROGRESS}(.*)")
_VAL_HEADER = re.compile(r"(?i)\b(?:test|val|eval)[a-z]{0,8}(?::| |: data) ?$")  # Just before the epoch.
_TEST = re.compile(rf"\b(?:Test|Val|Eval)[a-z]{{0,8}}: ?(\w{{1,30}})?\s+{_PROGRESS}(.*)")
_RESULT = re.compile(rf"(?:\*|Test: ?(\w{{1,30}})?) +Acc@1 ({NUMBER}) Acc@5 ({NUMBER})(?: loss ({NUMBER}))?")
# What pycocotools prints after a detector's pass.
_COCO_TASK = re.compile(r"IoU metric: (bbox|segm|keypoints)")
_COCO_AP = re.compile(
    rf"\(AP\) @\[ IoU=(0\.50:0\.95|0\.50|0\.75) *\| area= *all \|[^]]{{1,20}}\] = ({NUMBER})"
)
_COCO_NAMES = {"0.50:0.95": "AP", "0.50": "AP50", "0.75": "AP75"}
# In `loss: 0.5 (0.6)`, read the window's value, and not the epoch's mean in brackets.
_VALUE = re.compile(rf"(?<!\S)((?:max )?[^\s:]{{1,80}}): ({NUMBER})(?!\S)")


class MetricLogger(Format):
    name, marker = "MetricLogger", rb"\]\s+eta: | Acc@1 |IoU metric: |\(AP\) @"

    def __init__(self) -> None:
        self._epoch: dict[str, int | None] = {}
        self._task = "bbox"

    @classmethod
    def matches(cls, item: Item) -> bool:
        return not item.data and bool(_EPOCH.search(item.text) or _TEST.search(item.text))

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        """The lines of one pass's COCO results make one row."""
        rows: list[TextRow] = []
        for row in self._line_rows(batches):
            last = rows[-1].values if rows else {}
            if _has_coco_ap(row.values) and _has_coco_ap(last) and not _has_coco_ap(row.values.keys() & last):
                last |= row.values
            else:
                rows.append(row)
        return (each._replace(batch=_with_our_names(each.batch)) for each in in_columns(rows))

    def _line_rows(self, batches: Sequence[Batch]) -> Iterator[TextRow]:
        states = ((order, line, x) for order, line, drawn in plain_lines(batches) for x in drawn.split("\r"))
        for order, line, text in states:
            if match := _EPOCH.search(text):
                # The original counts epochs from 0. Copies that print the total are taken as printed.
                total = int(match[2]) if match[2] else None
                self._epoch = {"epoch": int(match[1]) + (total is None), "max_epoch": total}
                header = text[max(match.start() - 40, 0) : match.start()]
                phase = "val" if _VAL_HEADER.search(header) else "train"
                yield TextRow(order, line, self._epoch | _values(*match.groups()[2:]), phase, "iter")
            elif match := _TEST.search(text):
                yield TextRow(
                    order,
                    line,
                    self._epoch | {"name": match[1]} | _values(*match.groups()[1:]),
                    "val",
                    "iter",
                )
            elif match := _RESULT.search(text):
                values = dict(zip(("name", "acc1", "acc5", "loss"), match.groups(), strict=True))
                yield TextRow(order, line, self._epoch | values, "val")
            elif match := _COCO_TASK.search(text):
                self._task = match[1]
            elif match := _COCO_AP.search(text):
                yield TextRow(
                    order, line, self._epoch | {f"{self._task}/{_COCO_NAMES[match[1]]}": match[2]}, "val"
                )


def _has_coco_ap(keys: Iterable[str]) -> bool:
    return any("/AP" in key for key in keys)


def _values(index: str, total: str, eta: str, rest: str) -> dict[str, Any]:
    values: dict[str, Any] = {"iter": int(index) + 1, "epoch_iters": int(total)}
    values["epoch_eta"] = read_eta_seconds(eta)  # Not `eta`, which is the time left of the whole run.
    values |= {key: read_number(number) for key, number in _VALUE.findall(rest)}
    return values


def _with_our_names(batch: Batch) -> Batch:
    if "epoch_iters" in batch:
        batch = batch.assign(iter=progress(batch.numbers("iter"), batch.numbers("epoch_iters")))
    return with_standard_names(batch.without("epoch_iters").rename(data_time="data", mem="max mem"))
