"""Leaves out values that are no new measurements: settings, and repeats of other lines."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from meters.logs._plain.arrays import Timeline, changes
from meters.logs._plain.columns.series import Series, Unread
from meters.logs._plain.templates import names

_NEARBY = 8  # Lines.
_MOMENT = 2  # Seconds.


def without_settings(all_series: Sequence[Series], unread: Unread) -> Iterator[Series]:
    """A config that is dumped again repeats its lines, with no position and the same numbers."""
    for series in all_series:
        is_constant = all(
            (column == column[0]).all() and np.isfinite(column[0]) for column in series.values.values()
        )
        if is_constant and not series.template.counters and "unnamed" not in series.position:
            unread.add(series, "its numbers never change, so they seem to be settings")
        else:
            yield series


def without_repeated_val_scores(all_series: Sequence[Series]) -> Iterator[Series]:
    """An epoch's summary may quote the val score beside the train loss, without saying so."""
    others = [each for each in all_series if not each.is_train and not each.shares_line]
    for series in all_series:
        keys = (
            [key for key in series.values if names.is_score(key)]
            if series.is_train and series.loss is not None
            else []
        )
        quoted = {
            key for key in keys for other in others if key in other.values and _quotes(series, other, key)
        }
        yield (
            replace(
                series, values={key: column for key, column in series.values.items() if key not in quoted}
            )
            if quoted
            else series
        )


def _quotes(series: Series, other: Series, key: str) -> bool:
    above = Timeline([(other.order, other.values[key])]).at_or_before(series.order)
    return bool((series.values[key] == above).mean() >= 0.9 and len(np.unique(above)) > 1)


def without_repeats(series: Series) -> Series:
    """A logger with two handlers prints each line twice, and so may ranks that don't name themselves."""
    position = [column for key, column in series.position.items() if key not in ("clock", "timestamp")]
    is_apart = np.append(False, (np.diff(series.order) > _NEARBY) | (np.diff(series.get("clock")) > _MOMENT))
    if any(counter.word != "epoch" for counter in series.template.counters):
        measured = series.loss if series.loss is not None else next(iter(series.values.values()))
        return series.take(changes(*position, measured) | is_apart)
    is_new = changes(*position, *series.values.values()) | is_apart
    # Two batches in a row may have the same rounded loss now and then, but not always.
    return series.take(is_new) if is_new.mean() <= 0.6 else series
