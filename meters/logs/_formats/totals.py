"""A run's total steps, where every row of a log repeats them."""

from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch
from meters.logs._decode.interleaved import Interleaved
from meters.logs._formats.phases import Rows


class Totals:
    """The total goes where our own logs have it, in `run_start`, and so gives the status."""

    def __init__(self) -> None:
        self._total = np.nan

    def run_starts(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        """One for the first row with `max_steps`, and for each at which it changes."""
        rows = Interleaved([batch for batch in batches if "max_steps" in batch])
        totals = np.append(self._total, rows.counts("max_steps"))
        self._total = totals[-1]
        for batch, is_new in rows.scatter((totals[1:] != totals[:-1]) & (totals[1:] > 0)):
            yield Rows(batch.only(["max_steps"]).take(is_new), kind="run_start")
