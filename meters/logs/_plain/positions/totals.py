"""Passes a run's totals on, so that its status can tell `finished` from `stopped`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from meters.logs._plain.arrays import changes, run_lengths, usual_stride
from meters.logs._plain.columns.series import Series
from meters.logs._plain.lines.shapes import Shape

_EARLY_STOP = re.compile(r"(?i)early.?stop|stopp(?:ing|ed) early")
_PATIENCE = re.compile(
    r"(?i)count|patience[ :=]*0(?! (?:epochs )?(?:reached|exceeded))|0/0|out of|in 0|False"
)


class End(NamedTuple):
    order: int
    line: int


class Start(NamedTuple):
    """The first row with a new `step 200/5000`."""

    order: int
    line: int
    max_steps: int


def without_unsure_totals(tables: Sequence[Series]) -> list[Series]:
    """A resumed job's output doesn't show whether it counts from 0, so `Epoch 9/10` may be its last."""
    train = max((each for each in tables if each.is_train), key=len, default=None)
    unsure = [
        f"{key}_total" for key in ("epoch", "step") if train and _may_end_one_short(train.first_rank(), key)
    ]
    return [table.with_position(*unsure) for table in tables]


def _may_end_one_short(series: Series, key: str) -> bool:
    counts = series.get(key)
    stride = usual_stride(counts)
    return bool(0 < stride < counts.min() and series.get(f"{key}_total")[-1] - counts[-1] == stride)


def starts(tables: Sequence[Series]) -> Iterator[Start]:
    for table in tables:
        if table.is_train and table.granularity == "iter":
            known = table.take(table.get("step") <= table.get("step_total"))
            totals = known.get("step_total")
            if _may_count_within_epochs(known.first_rank() if len(known) else known):
                continue
            # If the steps pass it, or it keeps changing, it is some other number.
            if 2 * len(known) > len(table) and np.count_nonzero(changes(totals)) <= max(len(known) / 4, 2):
                for row in np.flatnonzero(changes(totals)):
                    yield Start(int(known.order[row]), int(known.lines[row]), int(totals[row]))


def _may_count_within_epochs(series: Series) -> bool:
    """Steps that start again on reaching their total are of several runs, or of epochs that no line names."""
    steps = series.get("step")
    totals = series.get("step_total")
    is_at_total = (steps + usual_stride(steps) >= totals) & (totals == np.roll(totals, -1))
    return "epoch" not in series.position and bool((is_at_total[:-1] & (np.diff(steps) < 0)).any())


def planned_end(tables: Sequence[Series], shapes: Sequence[Shape]) -> End | None:
    """Where a run ended as it meant to, though short of its total."""
    train = [each for each in tables if each.is_train]
    if not train:
        return None
    table = max(train, key=lambda each: each.order[-1])
    if _is_at_last_log_point(table.first_rank()):
        return End(int(table.order[-1]), int(table.lines[-1]))
    for shape in shapes:
        is_notice = _EARLY_STOP.search(shape.text) and not _PATIENCE.search(shape.text)
        if is_notice and 2 * shape.count <= len(table) and shape.rows.order[-1] > table.order[-1]:
            return End(int(shape.rows.order[-1]), int(shape.rows.lines[-1]))
    return None


def _is_at_last_log_point(series: Series) -> bool:
    """A loop that logs every 100th step from 0 ends on `step 4900/5000`."""
    steps, iters, epochs = series.get("step"), series.get("iter"), series.get("epoch")
    steps_left, iters_left, epochs_left = (
        series.get(f"{key}_total")[-1] - series.get(key)[-1] for key in ("step", "iter", "epoch")
    )
    if steps_left >= 0:
        # `step 4900/5000` is the last only if the steps count from 0; else step 5000 is yet to come.
        stride = usual_stride(steps) - (not (steps == 0).any())
        return bool(0 < steps_left <= stride) and not _may_count_within_epochs(series)
    if series.granularity == "epoch":
        return bool(0 < epochs_left < usual_stride(epochs))
    if epochs_left != 0 or iters_left == 0:
        return False
    # Steps that run on over the epochs may give one of them a line more.
    lengths = run_lengths(changes(epochs))[-5:]
    is_as_long_as_before = len(lengths) > 1 and lengths[-1] >= lengths[:-1].min()
    stride = usual_stride(iters)
    return bool(iters_left < stride if iters_left > 0 and stride else is_as_long_as_before)
