"""LLaMA-Factory's `trainer_log.jsonl`."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch
from meters.logs._decode.interleaved import Interleaved, latest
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
        self._total = np.nan  # Of the last train row.

    @classmethod
    def matches(cls, item: Item) -> bool:
        return "current_steps" in item.data and "total_steps" in item.data

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        # A row without an epoch is the progress of a prediction.
        named = [_with_our_names(batch) for batch in batches if "current_steps" in batch and "epoch" in batch]
        yield from self._totals.run_starts([batch for batch in named if "loss" in batch])
        for batch in self._with_true_steps(named):
            position = batch.only(["step", "epoch"]) | batch.pick({"epochs_done": "epoch"})
            values = batch.without("max_steps")
            if "loss" in batch:
                yield Rows(position | values)
            elif batch.without(*_PROGRESS_KEYS).columns:
                yield Rows(position | values.without("eta"), "val")
            else:  # What is left of Transformers' closing row.
                end = batch.take(batch.counts("step") >= batch.counts("max_steps"))
                yield Rows(end.only(["step", "elapsed"]).assign(finished=True), kind="run_end")

    def _with_true_steps(self, batches: Sequence[Batch]) -> Iterator[Batch]:
        """In an `evaluate` after training, some versions count the val set's batches as steps."""
        rows = Interleaved(batches)
        totals = latest(rows.counts("max_steps"), rows.column(lambda batch: "loss" in batch), self._total)
        self._total = totals[-1] if len(totals) else self._total
        for batch, total in rows.scatter(totals):
            for counts_batches, each in batch.split(np.abs(batch.counts("max_steps") - total) > 0):
                yield each.without("step", "elapsed") if counts_batches else each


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
