"""`train 0.53 val 0.62` doesn't say what it measures. It is the loss if it follows the train loss."""

from dataclasses import replace

import numpy as np

from meters.logs._plain.arrays import Timeline
from meters.logs._plain.columns.series import Found, Series, Unread
from meters.logs._plain.templates import names

_WITHIN = 0.25  # Of the train loss, in the median. A batch's loss is noisy.
_FEWEST_ROWS = 3


def with_bare_values_named(found: Found, unread: Unread) -> Found:
    """A series that is left without a measure may still serve as a heading."""
    losses = [each for each in found.series if each.phase in (None, "train") and "loss" in each.values]
    bare = [each for each in found.series if names.BARE in each.values]
    sure = {each.template for each in bare if each.is_train and any(_follows(each, loss) for loss in losses)}
    result = Found([], list(found.headings))
    for series in found.series:
        named = _named(series, is_loss=series.template in sure) if names.BARE in series.values else series
        if named is series or any(map(names.is_measure, named.values)):
            result.series.append(named)
        else:
            unread.add(series, "it doesn't say what it measures")
            result.headings.append(replace(named, phase=None))
    return result


def _named(series: Series, *, is_loss: bool) -> Series:
    values = dict(series.values)
    column = values.pop(names.BARE)
    # At a step, the train value is an estimate beside that step's own loss.
    is_estimate = series.is_train and any(counter.word != "epoch" for counter in series.template.counters)
    return replace(series, values={"loss": column} | values if is_loss and not is_estimate else values)


def _follows(bare: Series, train: Series) -> bool:
    if len(bare) < _FEWEST_ROWS or train.template == bare.template:
        return False
    values, losses = (
        bare.values[names.BARE],
        Timeline([(train.order, train.values["loss"])]).at_or_before(bare.order),
    )
    is_known = np.isfinite(values) & np.isfinite(losses)
    values, losses = values[is_known], losses[is_known]
    # An accuracy may pass through the same range, but upwards.
    is_near = np.abs(values - losses) <= _WITHIN * np.abs(losses)
    return len(values) >= _FEWEST_ROWS and bool(is_near.mean() > 0.5 and values[-1] < values[0])
