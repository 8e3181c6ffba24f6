"""ms-swift's `logging.jsonl` and stdout: Transformers' rows, with the step and the times as text."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch, whole
from meters.logs._decode.dtypes import Array, sizes
from meters.logs._decode.item import Item
from meters.logs._formats.phases import Rows
from meters.logs._formats.totals import Totals
from meters.logs._formats.transformers import Transformers

_STEP_KEY = "global_step/max_steps"
_STEPS = re.compile(r"([0-9]{1,15})/([0-9]{1,15})")
_DURATION = re.compile("".join(rf"(?:([0-9]{{1,9}}){unit} ?)?" for unit in "dhms"))  # As in `1h 2m 3s`.


class MsSwift(Transformers):
    name = "ms-swift"

    def __init__(self) -> None:
        super().__init__()
        self._max_steps = Totals()

    @classmethod
    def matches(cls, item: Item) -> bool:
        return _STEP_KEY in item.data

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        named = [_with_our_names(batch) if _STEP_KEY in batch else batch for batch in batches]
        yield from self._max_steps.run_starts([batch for batch in named if "log_history" not in batch])
        yield from super().rows([batch.without("max_steps") for batch in named if len(batch)])


def _with_our_names(batch: Batch) -> Batch:
    steps = _numbers_in(batch, _STEP_KEY, _STEPS)
    batch, steps = batch.take(is_read := ~np.isnan(steps[:, 0])), steps[is_read]
    batch |= batch.pick({"step": _STEP_KEY, "max_steps": _STEP_KEY})
    batch = batch.assign(step=whole(steps[:, 0]), max_steps=whole(steps[:, 1])).without(
        _STEP_KEY, "percentage"
    )
    batch = batch.rename(elapsed="elapsed_time", eta="remaining_time")
    for key in ("elapsed", "eta"):
        if key in batch:
            batch = batch.assign(**{key: _numbers_in(batch, key, _DURATION) @ (86_400, 3600, 60, 1)})
    if not np.isnan(gib := batch.counts("memory(GiB)")).any():
        batch = batch.rename(gpu_mem="memory(GiB)").assign(gpu_mem=sizes(gib))
    # An eval row repeats these, which would make it a train record too.
    pace = [key for key in batch if key in ("eta", "gpu_mem") or key.startswith("train_speed")]
    return batch if "loss" in batch else batch.without(*pace)


def _numbers_in(batch: Batch, key: str, pattern: re.Pattern[str]) -> Array:
    """A row for each text, and a column for each group. NaN where the text doesn't match."""
    matches = [pattern.fullmatch(text) if text else None for text in batch.texts(key)]
    rows = [match.groups("0") if match else (np.nan,) * pattern.groups for match in matches]
    return np.array(rows, float).reshape(len(batch), pattern.groups)
