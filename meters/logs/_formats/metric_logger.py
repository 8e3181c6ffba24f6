"""What torchvision's MetricLogger prints, and its copies in DETR, DeiT and MAE."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from meters.logs._formats.base import Format, Item, rename, with_usual_names
from meters.logs._literals import NUMBER, read_number
from meters.logs._rows import Row
from meters.schemas._fields import read_eta_seconds, write_progress

_PLACE = r"\[ *([0-9]{1,15})/([0-9]{1,15})\]\s+eta: ((?:[0-9]{1,6} days?, )?[0-9]{1,2}:[0-5][0-9]:[0-5][0-9])"
_TRAIN = re.compile(rf"Epoch: ?\[([0-9]{{1,9}})(?:/([0-9]{{1,9}}))?\]\s+{_PLACE}(.*)")
_TEST = re.compile(rf"\b(?:Test|Val|Eval)[a-z]{{0,8}}: ?(\w{{1,30}})?\s+{_PLACE}(.*)")
_RESULT = re.compile(rf"(?:\*|Test: ?(\w{{1,30}})?) +Acc@1 ({NUMBER}) Acc@5 ({NUMBER})(?: loss ({NUMBER}))?")
# The window's value comes first, and the epoch's mean in brackets.
_VALUE = re.compile(rf"(?<!\S)((?:max )?[^\s:]{{1,80}}): ({NUMBER})(?!\S)")


class MetricLogger(Format):
    name, marker = "MetricLogger", rb"\]\s+eta: | Acc@1 "

    def __init__(self) -> None:
        self._epoch: dict[str, int | None] = {}

    @classmethod
    def knows(cls, item: Item) -> bool:
        return not item.data and bool(_TRAIN.search(item.text) or _TEST.search(item.text))

    def rows(self, items: Sequence[Item]) -> Iterator[Row]:
        for line, text in (
            (item.line, part) for item in items if not item.data for part in item.text.split("\r")
        ):
            if match := _TRAIN.search(text):
                # It counts from 0. A copy that prints the total too may not.
                total = int(match[2]) if match[2] else None
                self._epoch = {"epoch": int(match[1]) + (total is None), "max_epoch": total}
                yield Row(line, self._epoch | _values(*match.groups()[2:]))
            elif match := _TEST.search(text):
                yield Row(
                    line, self._epoch | {"name": match[1]} | _values(*match.groups()[1:]), "val", "iter"
                )
            elif match := _RESULT.search(text):
                values = dict(zip(("name", "acc1", "acc5", "loss"), match.groups(), strict=True))
                yield Row(line, self._epoch | values, "val")


def _values(index: str, total: str, eta: str, rest: str) -> dict[str, Any]:
    values: dict[str, Any] = {"iter": write_progress(int(index) + 1, int(total))}
    values["epoch_eta"] = read_eta_seconds(eta)  # Not `eta`, which is the time left of the whole run.
    values |= {key: read_number(number) for key, number in _VALUE.findall(rest)}
    rename(values, "data", "data_time")
    rename(values, "max mem", "mem")
    return with_usual_names(values)
