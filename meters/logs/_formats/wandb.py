"""W&B's history, from `run-*.wandb` or `wandb-history.jsonl`."""

from collections.abc import Iterator, Sequence
from typing import Any

from meters.logs._decode.batch import Batch
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format
from meters.logs._formats.lightning import Lightning
from meters.logs._formats.phases import Rows
from meters.logs._formats.tensorboard import MetersEvents
from meters.logs._formats.transformers import Transformers
from meters.logs._keys import split_key


class WandBHistory(Format):
    name = "W&B"

    def __init__(self) -> None:
        self._is_from_our_sink = False
        self._lightning = Lightning()

    @classmethod
    def matches(cls, item: Item) -> bool:
        return "_step" in item.data and ("_timestamp" in item.data or "_runtime" in item.data)

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        flat = [each for batch in batches if "_step" in batch for each in _flat(batch)]
        ours = [batch for batch in flat if "step" in batch and MetersEvents.matches(Item(0, batch.first()))]
        self._is_from_our_sink |= bool(ours)
        if self._is_from_our_sink:  # Other rows count W&B's steps, and among ours would look like restarts.
            yield from MetersEvents().rows(ours)
            return
        if any("trainer/global_step" in batch for batch in flat):
            yield from self._lightning.rows(
                [
                    batch.without("step", "_step", "_runtime").rename(step="trainer/global_step")
                    for batch in flat
                ]
            )
            return
        for batch in flat:
            values = batch.without("_step", "_runtime")
            if "train/global_step" in values:
                yield from Transformers().rows_of(values)
                continue
            if "epoch/epoch" in values:  # Keras's.
                values = values.map_names(lambda key: key.removeprefix("epoch/"))
            elif not any(split_key(key)[1] == "step" for key in values):
                is_by_iter = "iter" in values and "epoch" not in values
                values = values.rename(step="iter") if is_by_iter else values | batch.pick({"step": "_step"})
            yield Rows(values.without("elapsed") | batch.only(["_runtime"]).rename(elapsed="_runtime"))


def _flat(batch: Batch) -> list[Batch]:
    """Only scalars, with nested keys joined. Of W&B's own keys, only the step and the times."""
    own = ("_step", "_timestamp", "_runtime")
    batch = batch.only(key for key in batch if key in own or not key.startswith("_")).without("timestamp")
    is_nested = any(batch.holds(key, dict, list).any() for key in batch)
    flat = (
        batch.map_rows(lambda data: dict(_scalars(data)) | {key: data.get(key) for key in own})
        if is_nested
        else [batch]
    )
    return [each.rename(timestamp="_timestamp") for each in flat]


def _scalars(data: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Media, histograms and tables are dicts with a `_type`."""
    for key, value in data.items():
        if isinstance(value, dict) and "_type" not in value:
            yield from _scalars(value, f"{prefix}{key}/")
        elif not isinstance(value, dict | list) and not key.startswith("_"):
            yield prefix + key, value
