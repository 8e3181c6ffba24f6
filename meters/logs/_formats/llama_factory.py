"""LLaMA-Factory's `trainer_log.jsonl`."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format
from meters.logs._formats.phases import Rows
from meters.logs._formats.totals import Totals
from meters.schemas._fields import read_eta_seconds

_PROGRESS_KEYS = ("step", "max_steps", "epoch", "elapsed", "eta", "throughput", "total_tokens")


class LlamaFactory(Format):
    name = "LLaMA-Factory"

    def __init__(self) -> None:
        self._totals = Totals()

    @classmethod
    def matches(cls, item: Item) -> bool:
        return "current_steps" in item.data and "total_steps" in item.data

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        # A row without an epoch is the progress of a prediction.
        named = [_with_our_names(batch) for batch in batches if "current_steps" in batch and "epoch" in batch]
        yield from self._totals.run_starts(named)
        for batch in named:
            position = batch.only(["step", "epoch"]) | batch.pick({"epochs_done": "epoch"})
            values = batch.without("max_steps")
            if "loss" in batch:
                yield Rows(position | values)
            elif batch.without(*_PROGRESS_KEYS).columns:
                yield Rows(position | values.without("eta"), "val")
            else:  # What is left of Transformers' closing row.
                end = batch.take(batch.counts("step") >= batch.counts("max_steps"))
                yield Rows(end.only(["step", "elapsed"]).assign(finished=True), kind="run_end")


def _with_our_names(batch: Batch) -> Batch:
    batch = batch.rename(
        step="current_steps", max_steps="total_steps", elapsed="elapsed_time", eta="remaining_time"
    )
    seconds = {key: np.array(list(map(_seconds, batch[key]))) for key in ("elapsed", "eta") if key in batch}
    return batch.without("percentage").assign(**seconds)


def _seconds(text: object) -> float:
    try:
        return read_eta_seconds(text)
    except ValueError:
        return math.nan
