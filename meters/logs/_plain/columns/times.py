"""Keeps those of a line's times whose meaning is sure."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from meters._health.restarts.marks import EPOCH, EPOCH_END, ITERATION, Marks
from meters._health.restarts.rule import all_restarts
from meters.logs._plain.arrays import Floats, Ints, absent, changes, mostly
from meters.logs._plain.columns.series import Series
from meters.logs._plain.templates.writers import Writer


def with_eta(series: Series, writer: Writer) -> Series:
    """`eta` is the time left of the whole run. One that may be the epoch's becomes `epoch_eta`."""
    if "eta" not in series.values:
        return series
    values = dict(series.values)
    eta = values.pop("eta")
    if series.is_train:
        values["eta" if writer.has_run_eta or _is_run_eta(series.first_rank()) else "epoch_eta"] = eta
    return replace(series, values=values)


def _is_run_eta(series: Series) -> bool:
    if "epoch" not in series.position:
        return True
    eta, starts = series.values["eta"], np.flatnonzero(changes(series.get("epoch")))
    goes_on = eta[starts[1:]] < 1.5 * eta[starts[1:] - 1]
    # With one line in each epoch nothing shows it jumping back, but the run's falls.
    falls = np.count_nonzero(eta[starts[1:]] < eta[starts[:-1]]) >= 0.7 * len(goes_on)
    return mostly(goes_on) and bool(falls)


def with_elapsed(tables: Sequence[Series]) -> list[Series]:
    """A logger's local time is no `timestamp`, as its zone is unknown. Its differences are `elapsed`.

    That counts from the first train line of each run, without the time between a run's attempts.
    """
    train = [each for each in tables if each.is_train and "clock" in each.position]
    if not train:
        return list(tables)
    main = max(train, key=len).first_rank()
    clock, epochs, steps = main.get("clock"), main.get("epoch"), main.get("step")
    gaps = np.diff(clock)
    is_earlier = (np.diff(epochs) < 0) | (np.diff(steps) < 0)
    goes_back = is_earlier | (gaps < 0)
    # The time between two attempts is not the run's.
    starts = clock[0] + np.append(0, np.where(goes_back, gaps, 0).cumsum())
    # Most files hold one run that only moves on, and the rule for restarts would add half to their memory.
    moves_on = ((np.diff(epochs) > 0) | (np.diff(steps) > 0)) & ~is_earlier
    run_starts = main.order[:0] if moves_on.all() else _run_starts(tables)
    runs = run_starts.searchsorted(main.order, "right")
    first = runs.searchsorted(runs)  # For each row, the first of its run.
    starts += np.where(first > 0, clock[first] - starts[first], 0)
    result = []
    for table in tables:
        row = np.maximum(main.order.searchsorted(table.order, "right") - 1, 0)
        # A line before its run's first main one has no time yet, and must not get the last run's.
        start = np.where(runs[row] == run_starts.searchsorted(table.order, "right"), starts[row], np.nan)
        elapsed = np.round(table.get("clock") - start, 3)
        is_timed = "clock" in table.position and "elapsed" not in table.values
        result.append(
            table.with_position(elapsed=np.where(elapsed >= 0, elapsed, np.nan)) if is_timed else table
        )
    return result


def _run_starts(tables: Sequence[Series]) -> Ints:
    """The `order` of the first train line of each run after the first, by the rule for restarts."""
    # Of the two records from one line, the iteration's comes first.
    train = sorted((each for each in tables if each.is_train), key=lambda each: each.granularity == "epoch")
    order = np.concatenate([each.order for each in train])
    rows = order.argsort(kind="stable")
    marks = Marks(np.arange(len(rows), dtype=float), *np.hstack(list(map(_marks, train)))[:, rows])
    restarts = all_restarts(lambda: [marks])[0]
    return order[rows[[each.first_train for each in restarts if each.is_new_run]]]


def _marks(series: Series) -> Floats:
    """The fields of `Marks` after `number`."""
    is_epoch, ones = series.granularity == "epoch", np.ones(len(series))
    return np.array(
        [
            ones * (EPOCH if is_epoch else ITERATION),
            *map(series.get, ("rank", "step", "epoch")),
            ones * EPOCH_END if is_epoch else series.get("iter"),
            series.get("epochs_done"),
            absent(len(series)) if series.loss is None else np.where(np.isnan(series.loss), np.nan, 0),
        ]
    )
