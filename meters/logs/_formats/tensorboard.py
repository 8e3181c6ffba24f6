"""TensorBoard scalars, from any training loop or from our own sink."""

from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch, typed_column
from meters.logs._decode.dtypes import memory, sizes
from meters.logs._decode.interleaved import Interleaved
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format
from meters.logs._formats.normalise import is_non_negative
from meters.logs._formats.phases import Rows
from meters.schemas._records import MODEL_OF_TYPE


class TensorBoardEvents(Format):
    name = "TensorBoard"

    def __init__(self) -> None:
        self._step = 0
        self._last_step_of: dict[str, int] = {}  # By tag.
        self._by_epoch: set[str] = set()

    @classmethod
    def matches(cls, item: Item) -> bool:
        return True

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        """Loops often log some tags by step and others by epoch. A tag far behind the rest is by epoch."""
        rows = Interleaved(batches)
        tags = [batch.columns.keys() - {"step", "timestamp"} for batch in batches]
        shapes, steps = (
            rows.gather(range(len(batches))).tolist(),
            rows.column(lambda batch: batch["step"]).tolist(),
        )
        is_by_epoch = [
            self._is_by_epoch(step, tags[shape]) for shape, step in zip(shapes, steps, strict=True)
        ]
        for batch, mask in rows.scatter(np.array(is_by_epoch, bool)):
            for by_epoch, each in batch.split(mask):
                yield Rows(each.without("step"), granularity="epoch") if by_epoch else Rows(each)

    def _is_by_epoch(self, step: int, tags: set[str]) -> bool:
        is_behind = step < self._step and (2 * step <= self._step or not tags.isdisjoint(self._by_epoch))
        # A tag that goes back itself is a restart.
        is_by_epoch = is_behind and all(
            step >= self._last_step_of.get(tag, step) for tag in tags - self._by_epoch
        )
        self._last_step_of |= dict.fromkeys(tags, step)
        if is_by_epoch:
            self._by_epoch |= tags
        else:
            self._step = step
        return is_by_epoch


class MetersEvents(Format):
    """Written by `meters.sinks.TensorBoard`. The tags are `phase[/name][/epoch or /iter]/key`."""

    name = "TensorBoard"

    @classmethod
    def matches(cls, item: Item) -> bool:
        return any(key.endswith("/ram_total") for key in item.data)

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        for batch in batches:
            folders = [key.removesuffix("ram_total") for key in batch if key.endswith("/ram_total")]
            parts: dict[str, dict[str, str]] = {folder: {} for folder in folders}
            for key in batch:
                if folder := max(filter(key.startswith, folders), key=len, default=None):
                    parts[folder][key.removeprefix(folder)] = key
            for folder, keys in parts.items():
                phase, *names = folder.split("/")[:-1]
                by_keys = "iter" if "iter" in keys else "epoch"
                granularity = names.pop() if names[-1:] in (["iter"], ["epoch"]) else by_keys
                if (kind := f"{phase}_{granularity}") in MODEL_OF_TYPE:
                    name = batch.only(()).assign(name="/".join(names) if names else None)
                    yield Rows(
                        _as_written(name | batch.pick(keys) | batch.only(["step", "timestamp"])), kind=kind
                    )


def _as_written(batch: Batch) -> Batch:
    """Put back what the sink took apart, or turned into numbers."""
    used, total = batch.counts("ram_used"), batch.counts("ram_total")
    if not np.isnan(used + total).any():
        batch = (batch | batch.pick({"RAM": "ram_used"})).assign(RAM=memory(used.round(2), total.round(2)))
    for key in ("gpu_mem", "gpu_reserved"):
        if not np.isnan(gib := batch.counts(key)).any():
            batch = batch.assign(**{key: sizes(gib.round(2))})
    counts = batch.only(key for key in batch if key.startswith("nonfinite/"))
    nonfinite = [
        {key.removeprefix("nonfinite/"): int(x) for key, x in row.items() if is_non_negative(x)}
        for row in counts.dicts()
    ]
    is_best = typed_column((batch.numbers("is_best") != 0).tolist()) if "is_best" in batch else None
    batch = batch.without("ram_used", "ram_total", *counts)
    return batch.assign(nonfinite=typed_column(nonfinite) if nonfinite else {}, is_best=is_best)
