"""The `results.csv` of Ultralytics and of YOLOv5."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from meters.logs._decode.batch import Batch
from meters.logs._decode.dtypes import Array
from meters.logs._decode.interleaved import Interleaved
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format
from meters.logs._formats.phases import Rows

_RESULTS = ("metrics/map", "metrics/accuracy_top", "metrics/precision(")


class Ultralytics(Format):
    """Some versions count epochs from 0, and some from 1."""

    name = "Ultralytics"

    def __init__(self) -> None:
        self._time = self._earlier = 0.0  # The last row's `time`, and the sum of the attempts before its own.

    @classmethod
    def matches(cls, item: Item) -> bool:
        return any(key.lower().startswith(_RESULTS) for key in item.data)

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        rows = Interleaved([batch.map_names(_standard_name) for batch in batches])
        for batch, elapsed in rows.scatter(self._elapsed(rows.counts("elapsed"), rows.counts("epoch"))):
            is_changed = (elapsed > batch.counts("elapsed")).any()
            yield Rows(batch.assign(elapsed=elapsed) if is_changed else batch)

    def _elapsed(self, times: Array, epochs: Array) -> Array:
        """`time` starts again after a resume, so the earlier attempts' is added. A new run starts from 0."""
        elapsed = times.astype(float)
        for row in np.flatnonzero(~np.isnan(times)):
            if times[row] < self._time:
                self._earlier = self._earlier + self._time if epochs[row] > 1 else 0.0
            self._time = times[row]
            elapsed[row] += self._earlier
        return elapsed


class YoloV5(Ultralytics):
    name, first_epoch = "YOLOv5", 0

    @classmethod
    def matches(cls, item: Item) -> bool:
        return "x/lr0" in item.data or {"lr/0", "metrics/accuracy_top1"} <= item.data.keys()


class UltralyticsEvents(Ultralytics):
    """The same scalars in TensorBoard, where the event step is the epoch."""

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        return super().rows([batch.without("epoch").rename(epoch="step") for batch in batches])


@lru_cache(maxsize=256)
def _standard_name(key: str) -> str:
    if not key.startswith("metrics/"):
        return "elapsed" if key == "time" else key
    # Restore the writer's capitals, which the CSV decoder may have lowered.
    name = re.sub(
        r"\(.\)$", lambda task: task[0].upper(), re.sub("^map", "mAP", key.removeprefix("metrics/"))
    )
    return f"val/{name}"
