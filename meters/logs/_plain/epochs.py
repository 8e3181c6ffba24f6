"""Gives each row its epoch, from its own line or from another, and counts epochs from 1."""

from collections.abc import Sequence

import numpy as np

from meters.logs._plain.arrays import Floats, Mask, Timeline, changes, is_whole, mostly
from meters.logs._plain.series import Series, concatenate

_CYCLING_COUNTERS = ("batch", "unnamed", "samples", "bar")
_MOST_UNNAMED_EPOCHS = 1000


def with_epochs(
    all_series: Sequence[Series], headings: Sequence[Series], first_epoch: int | None
) -> list[Series]:
    """`first_epoch` is the number that a known writer gives to the first epoch."""
    result = list(all_series)
    source = _epoch_source(result, headings)
    if source is None:
        result = list(map(_with_unnamed_epoch, result))
        source = _epoch_source(result, ()) or _counted_epochs(result)
    if source is None:
        return result
    result = [_with_epoch_of(source, each) for each in result]
    return _counted_from_one(result, source, first_epoch)


def _epoch_source(all_series: Sequence[Series], headings: Sequence[Series]) -> Series | None:
    """The lines that name the most epochs. Of equals, those that come first: a heading, if there is one."""
    own = [_position_only(each) for each in all_series if "epoch" in each.position]
    candidates = [each for each in headings if "epoch" in each.position and _counts_up(each.first_rank())]
    candidates += [concatenate(own)] if own else []
    return max(candidates, key=lambda each: (len(np.unique(each.get("epoch"))), -each.order[0]), default=None)


def _position_only(series: Series) -> Series:
    position = {key: column for key, column in series.position.items() if key.startswith("epoch")}
    return Series(series.template, None, series.order, series.lines, series.shapes, position, {}, {})


def _counts_up(heading: Series) -> bool:
    """Unlike a setting such as `epochs: 90`."""
    epochs = heading.get("epoch")
    rises = np.diff(epochs)
    return (
        mostly(rises[rises != 0] > 0)
        if rises.any()
        else bool(epochs[0] <= 1 or "epoch_total" in heading.position)
    )


def _with_unnamed_epoch(series: Series) -> Series:
    """`[3/90] loss 0.5`, for every number in turn, is an epoch."""
    counts, totals = series.first_rank().get("unnamed"), series.get("unnamed_total")
    rises = np.diff(counts)
    if (
        (rises == 1).all()
        and (totals <= _MOST_UNNAMED_EPOCHS).all()
        and series.loss is not None
        and series.is_train | series.shares_line
    ):
        return series.with_position(
            "unnamed", "unnamed_total", epoch=series.get("unnamed"), epoch_total=totals
        )
    return series


def _counted_epochs(all_series: Sequence[Series]) -> Series | None:
    """Where no line names the epoch, each round of the batch counter is one."""
    for series in sorted((each.first_rank() for each in all_series if each.is_train), key=len, reverse=True):
        for word in (word for word in _CYCLING_COUNTERS if word in series.position):
            counts, totals = series.get(word), series.get(f"{word}_total")
            series = series.take(~(totals != totals[0]) | np.isnan(totals))
            counts = series.get(word)
            starts = np.diff(counts) < 0
            if word == "bar":  # Only its last states may have been kept.
                starts |= (np.diff(counts) == 0) & (np.diff(series.order) > 2) & (counts[1:] == totals[0])
            if starts.any() and not {"step", "global"} & series.position.keys():
                return _position_only(series.with_position(epoch=np.append(1.0, 1 + starts.cumsum())))
    return None


def _with_epoch_of(source: Series, series: Series) -> Series:
    with_total = source.take(~np.isnan(source.get("epoch_total")))
    epochs = Timeline([(source.order, source.get("epoch"))])
    totals = Timeline([(with_total.order, with_total.get("epoch_total"))])
    if "epoch" in series.position:
        if "epoch_total" in series.position or "epoch_total" not in source.position:
            return series
        return series.with_position(epoch_total=totals.at_or_before(series.order))
    if not _comes_before(series, source):
        return series.with_position(
            epoch=epochs.at_or_before(series.order), epoch_total=totals.at_or_before(series.order)
        )
    is_open = series.order > source.order[-1]  # Their epoch's own line is yet to come.
    return series.with_position(
        epoch=np.where(is_open, epochs.values[-1] + 1, epochs.at_or_after(series.order)),
        epoch_total=np.where(is_open, totals.at_or_before(series.order), totals.at_or_after(series.order)),
    )


def _comes_before(series: Series, source: Series) -> bool:
    """Whether its lines precede the one that names their epoch, as iterations precede a summary."""
    if series.order[0] > source.order[0]:
        return False
    # A val pass before the training comes first too, but then another follows the last epoch.
    is_sparse = mostly(changes(source.get("epoch")))
    return series.is_train or (is_sparse and series.order[-1] < source.order[-1])


def _counted_from_one(all_series: list[Series], source: Series, first_epoch: int | None) -> list[Series]:
    if not all(is_whole(np.nan_to_num(each.get("epoch"))) for each in all_series):
        return list(map(_with_epochs_done, all_series))
    # A val pass before the training may be called epoch 0 in a run that counts from 1.
    train = [each.get("epoch") for each in all_series if each.is_train] or [source.get("epoch")]
    if first_epoch is None:
        first_epoch = 0 if any((epochs == 0).any() for epochs in train) else 1
    if first_epoch:
        return all_series
    return [
        each.with_position(
            epoch=each.get("epoch") + 1, epoch_total=_totals_from_one(each.get("epoch_total"), train)
        )
        for each in all_series
    ]


def _totals_from_one(totals: Floats, counts: Sequence[Floats]) -> Floats:
    """The totals of a counter from 0. In `0/24` the total is the last index, and in `0/25` the number."""
    is_reached = any((column == np.nanmax(totals, initial=-1)).any() for column in counts)
    is_last_index: Mask = is_reached | (totals % 10 == 9) | (totals % 25 == 24)
    return totals + is_last_index


def _with_epochs_done(series: Series) -> Series:
    epochs = series.get("epoch")
    return series.with_position(epochs_done=epochs, epoch=np.maximum(np.ceil(epochs), 1))
