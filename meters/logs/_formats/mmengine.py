"""MMEngine's `scalars.json`."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch
from meters.logs._decode.dtypes import Array
from meters.logs._decode.interleaved import Interleaved, latest
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format, with_standard_names
from meters.logs._formats.phases import Rows
from meters.logs._keys import split_key

# Keys that only MMEngine's evaluators write.
_RESULTS = re.compile(r"coco/|pascal_voc/|accuracy/top|acc/top|aAcc$|single-label/|multi-label/")


class MMEngine(Format):
    name, first_epoch = "MMEngine", 1

    def __init__(self) -> None:
        self._epoch: float | None = None  # Of the nearest train line, if there is one.

    @classmethod
    def matches(cls, item: Item) -> bool:
        names = {split_key(key)[1] for key in item.data}
        return _is_flat(item) and ({"time", "data_time"} <= names or any(map(_RESULTS.match, names)))

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        flat = [batch.take(_flat_rows(batch)).map_names(lambda key: split_key(key)[1]) for batch in batches]
        rows = Interleaved([with_standard_names(batch) for batch in flat if len(batch)])
        is_train, epochs = rows.column(_is_train), rows.counts("epoch")
        if self._epoch is None and is_train.any():
            self._epoch = epochs[is_train][0]
        nearest = np.full(len(rows), np.inf) if self._epoch is None else latest(epochs, is_train, self._epoch)
        if is_train.any():
            self._epoch = nearest[-1]
        for batch, epoch in rows.scatter(nearest):
            if _is_train(batch):
                yield Rows(batch)
                continue
            # In a run by epochs, a val line's `step` is the epoch.
            for is_epoch, each in batch.split(batch.numbers("step") <= epoch + 1):
                yield Rows(each.rename(epoch="step") if is_epoch else each, "val")


def _is_train(batch: Batch) -> bool:
    """A val line may have a loss too, but never a learning rate or the GPU memory."""
    return any(key in ("gpu_mem", "lr") or key.endswith(("_lr", ".lr")) for key in batch)


def _flat_rows(batch: Batch) -> Array:
    """A mask of the rows that `_is_flat` accepts."""
    is_flat = batch.is_whole("step") & (batch.alone and len(batch.columns) > 1)
    for key in batch:
        is_flat &= ~batch.holds(key, str, dict)
    return is_flat


def _is_flat(item: Item) -> bool:
    is_flat = not any(isinstance(value, str | dict) for value in item.data.values())
    return is_flat and item.alone and type(item.data.get("step")) is int and len(item.data) > 1
