"""Detectron2's `metrics.json`, and its TensorBoard events."""

import re
from collections.abc import Container, Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch, whole
from meters.logs._decode.dtypes import Array
from meters.logs._decode.interleaved import Interleaved, latest
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format, with_standard_names
from meters.logs._formats.phases import Rows
from meters.logs._keys import split_key

# With several test sets, a set's name comes first.
_RESULT = re.compile(r"(?:([^/]+)/)?((?:bbox|segm|keypoints|sem_seg|panoptic_seg|box_proposals)/.+)")


class Detectron2(Format):
    name = "Detectron2"

    def __init__(self) -> None:
        self._end = np.nan  # `max_iter`, if the last train line was the run's last.

    @classmethod
    def matches(cls, item: Item) -> bool:
        data = item.data
        return type(data.get("iteration")) is int and (_is_train(data) or any(map(_RESULT.fullmatch, data)))

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        rows = Interleaved(
            [batch.take(batch.is_whole("iteration")) for batch in batches if "iteration" in batch]
        )
        for batch, steps in rows.scatter(self._steps(rows)):
            position = batch.pick({"step": "iteration"}).assign(step=steps)
            results: dict[str | None, dict[str, str]] = {}  # By test set.
            rest = []
            for key in batch.without("iteration"):
                if match := _RESULT.fullmatch(key):
                    results.setdefault(match[1], {})[match[2]] = key
                elif split_key(key)[0] == "val":
                    results.setdefault(None, {})[key] = key
                elif key != "timestamp":
                    rest.append(key)
            position |= batch.only(["timestamp"])
            if _is_train(rest):
                train = batch.only(rest).rename(loss="total_loss", eta="eta_seconds")
                yield Rows(position | with_standard_names(train))
            elif rest:
                results[None] = results.get(None, {}) | {key: key for key in rest}
            for name, keys in results.items():
                yield Rows(position.assign(name=name) | batch.pick(keys), "val")

    def _steps(self, rows: Interleaved) -> Array:
        """`iteration` counts from 0. But the closing results are written at `max_iter`, the last step."""
        iterations, is_train = rows.column(lambda batch: batch.numbers("iteration")), rows.column(_is_train)
        is_last = ~(rows.counts("eta_seconds") > 0)
        ends = latest(np.where(is_last, iterations + 1, np.nan), is_train, self._end)
        self._end = ends[-1] if len(ends) else self._end
        return whole(iterations + (is_train | (iterations != ends)))


class Detectron2Events(Detectron2):
    """The same scalars in TensorBoard, where the event step is the iteration."""

    @classmethod
    def matches(cls, item: Item) -> bool:
        return {"total_loss", "data_time"} <= item.data.keys() and not {"eta_seconds", "time"}.isdisjoint(
            item.data
        )

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        return super().rows([batch.rename(iteration="step") for batch in batches])


def _is_train(keys: Container[str]) -> bool:
    return "total_loss" in keys or "eta_seconds" in keys
