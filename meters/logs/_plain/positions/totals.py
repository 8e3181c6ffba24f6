"""Passes a run's totals on, so that its status can tell `finished` from `stopped`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from meters.logs._plain.arrays import changes, usual_stride
from meters.logs._plain.columns.series import Series


class Start(NamedTuple):
    """The first row with a new `step 200/5000`."""

    order: int
    line: int
    max_steps: int


def starts(tables: Sequence[Series]) -> Iterator[Start]:
    for table in tables:
        if table.is_train and table.granularity == "iter":
            known = table.take(table.get("step") <= table.get("step_total"))
            totals = known.get("step_total")
            if _may_count_within_epochs(known.first_rank() if len(known) else known):
                continue
            # If the steps pass it, or it keeps changing, it is some other number.
            if 2 * len(known) > len(table) and np.count_nonzero(changes(totals)) <= max(len(known) / 4, 1):
                for row in np.flatnonzero(changes(totals)):
                    yield Start(int(known.order[row]), int(known.lines[row]), int(totals[row]))


def _may_count_within_epochs(series: Series) -> bool:
    """Steps that start again on reaching their total are of several runs, or of epochs that no line names."""
    steps = series.get("step")
    is_at_total = steps + usual_stride(steps) >= series.get("step_total")
    return "epoch" not in series.position and bool((is_at_total[:-1] & (np.diff(steps) < 0)).any())


def last_log_point(tables: Sequence[Series]) -> Series | None:
    """The last train row, if it is short of the total and yet the last that a whole run prints.

    A loop that logs every 100th step from 0 ends on `step 4900/5000`.
    """
    train = [each for each in tables if each.is_train]
    if not train:
        return None
    table = max(train, key=lambda each: each.order[-1])
    rank = table.first_rank()
    last = {
        key: rank.get(key)[-1] for key in ("epoch", "epoch_total", "iter", "iter_total", "step", "step_total")
    }
    is_last_epoch = table.granularity == "iter" and last["epoch"] == last["epoch_total"]
    if last["step"] <= last["step_total"]:
        # `step 4900/5000` is the last only if the steps count from 0; else step 5000 is yet to come.
        stride = usual_stride(rank.get("step")) - (not (rank.get("step") == 0).any())
        is_last = 0 < last["step_total"] - last["step"] <= stride and not _may_count_within_epochs(rank)
    elif last["iter"] <= last["iter_total"]:
        is_last = is_last_epoch and 0 < last["iter_total"] - last["iter"] < usual_stride(rank.get("iter"))
    else:
        is_last = is_last_epoch and _is_as_long_as_the_epoch_before(rank)
    return table.take(np.array([len(table) - 1])) if is_last else None


def _is_as_long_as_the_epoch_before(series: Series) -> bool:
    """In lines. Steps that run on over the epochs may give one of them a line more."""
    firsts = np.flatnonzero(changes(series.get("epoch")))
    lengths = np.diff(firsts, append=len(series))[-5:]
    return len(lengths) > 1 and bool(lengths[-1] >= lengths[:-1].min())
