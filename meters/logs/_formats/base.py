"""The base class of formats, and helpers that they share. `docs/formats.md` says how to add one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from meters.logs._decode.batch import TEXT, Batch, to_batches
from meters.logs._decode.dtypes import sizes
from meters.logs._decode.item import Item
from meters.logs._formats.phases import Rows
from meters.logs._keys import POSITION_KEYS, split_key


class Format:
    """Recognises one writer's items, and renames their columns. There is one instance for each file."""

    name: str
    first_epoch: int | None = None  # The number of the writer's first epoch, if it is known.
    marker: bytes | None = None  # For plain text: a regular expression found in every line that is read.

    @classmethod
    def matches(cls, item: Item) -> bool:
        """Whether this item is typical of the writer."""
        raise NotImplementedError

    @classmethod
    def count_matches(cls, sample: Sequence[Item]) -> int:
        """How many of a file's first items are evidence for this format."""
        return sum(map(cls.matches, sample))

    @classmethod
    def ignores(cls, batch: Batch) -> bool:
        """Whether these unread rows are expected in such files, and so aren't reported as problems."""
        return False

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        """The rows of the batches since the last call. Those such as a config dump are left out."""
        return map(Rows, only_rows(batches))


class TextRow(NamedTuple):
    """The values that a format found on one plain line."""

    order: int
    line: int
    values: dict[str, Any]
    phase: str = "train"
    granularity: str | None = None
    kind: str | None = None


def plain_lines(batches: Sequence[Batch]) -> Iterator[tuple[int, int, str]]:
    """The order, the number and the text of each line that a `marker` found."""
    for batch in (each for each in batches if TEXT in each):
        yield from zip(batch.order.tolist(), batch.lines.tolist(), batch[TEXT], strict=True)


def in_columns(rows: Iterable[TextRow]) -> Iterator[Rows]:
    alike: dict[tuple[str, str | None, str | None], list[tuple[int, Item]]] = {}
    for row in rows:
        alike.setdefault((row.phase, row.granularity, row.kind), []).append(
            (row.order, Item(row.line, row.values))
        )
    return (Rows(batch, *how) for how, items in alike.items() for batch in to_batches(items))


def is_row(item: Item) -> bool:
    """Whether the item has a position and a measurement. After other text on a line, it needs a loss."""
    values = {key: x for key, x in item.data.items() if x is not None and not isinstance(x, dict)}
    has_loss = item.alone or any(type(values[key]) is float for key in _losses(values))
    return has_loss and "_type" not in item.data and _has_position_and_more(values)


def only_rows(batches: Sequence[Batch]) -> Iterator[Batch]:
    """The rows that `is_row` accepts."""
    for batch in batches:
        keys = [key for key in batch if batch[key].dtype != object or not batch.holds(key, dict).all()]
        if "_type" not in batch and _has_position_and_more(keys):
            has_loss = [batch.holds(key, float) for key in _losses(keys)]
            if batch.alone or has_loss:
                yield batch if batch.alone else batch.take(np.any(has_loss, axis=0))


def _has_position_and_more(keys: Iterable[str]) -> bool:
    names = {split_key(key)[1] for key in keys}
    return not POSITION_KEYS.isdisjoint(names) and not POSITION_KEYS.issuperset(names)


def _losses(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if "loss" in split_key(key)[1]]


def with_standard_names(batch: Batch) -> Batch:
    """Rename the time and memory keys of Detectron and the tools derived from it to ours."""
    for old, new in (("time", "dt"), ("data_time", "dt_data")):
        if old in batch and not any(":" in text for text in batch.texts(old) if text):  # A time of day.
            batch = batch.rename(**{new: old})
    for key in ("mem", "memory"):
        if key in batch and "gpu_mem" not in batch and not np.isnan(mebibytes := batch.counts(key)).any():
            batch = batch.rename(gpu_mem=key).assign(gpu_mem=sizes(mebibytes / 1024))
    return batch
