"""Gives each row its epoch, from its own line or from another, and counts epochs from 1."""

from collections.abc import Sequence

import numpy as np

from meters.logs._plain.arrays import Floats, Mask, Timeline, changes, is_whole, mostly
from meters.logs._plain.columns.series import Series, Unread, concatenate

_CYCLING_COUNTERS = ("batch", "unnamed", "samples", "bar")
_FEWEST_EPOCHS_FOR_A_HABIT = 3
_MOST_UNNAMED_EPOCHS = 1000


def with_epochs(
    all_series: Sequence[Series], headings: Sequence[Series], first_epoch: int | None, unread: Unread
) -> list[Series]:
    """`first_epoch` is the number that a known writer gives to the first epoch."""
    result = list(all_series)
    source = _epoch_source(result, headings)
    if source is None:
        result = list(map(_with_outer_counter_as_epoch, _with_unnamed_epochs(result)))
        source = _epoch_source(result, ()) or _counted_epochs(result)
    if source is None:
        return result
    placed = [_with_epoch_of(source, each) for each in result]
    for whole, kept in zip(result, placed, strict=True):
        if not len(kept):
            unread.add(whole, "it comes after the last epoch")
    return _counted_from_one(list(filter(len, placed)), source, first_epoch)


def _epoch_source(all_series: Sequence[Series], headings: Sequence[Series]) -> Series | None:
    """The lines that name the most epochs. Of equals, those that come first: a heading, if there is one."""
    own = [_position_only(each) for each in all_series if "epoch" in each.position]
    has_steps = any({"global", "step"} & each.position.keys() for each in all_series)
    candidates = [
        each
        for each in headings
        if "epoch" in each.position and _counts_up(each.first_rank(), has_steps=has_steps)
    ]
    candidates += [concatenate(own)] if own else []
    candidates.sort(key=lambda each: (-len(np.unique(each.get("epoch"))), each.order[0]))
    chosen = candidates[:1]
    # Another run in the same file may word its headings in another way.
    for other in candidates[1:]:
        is_apart = all(other.order[0] > each.order[-1] or other.order[-1] < each.order[0] for each in chosen)
        if is_apart and (np.diff(other.get("epoch")) == 1).any():
            chosen.append(other)
    return concatenate(list(map(_position_only, chosen))) if chosen else None


def _position_only(series: Series) -> Series:
    position = {key: column for key, column in series.position.items() if key.startswith("epoch")}
    return Series(series.template, None, series.order, series.lines, series.shapes, position, {}, {})


def _counts_up(heading: Series, *, has_steps: bool) -> bool:
    """Unlike a setting such as `epochs: 90`. A run that counts steps needs no epoch that may be one."""
    epochs = heading.get("epoch")
    rises = np.diff(epochs)
    if rises.any():
        return mostly(rises[rises != 0] > 0)
    is_sentence = bool(heading.template.opening) and not heading.template.fields  # `Starting epoch 1`
    return "epoch_total" in heading.position or bool(epochs[0] <= 1 and (is_sentence or not has_steps))


def _with_unnamed_epochs(all_series: Sequence[Series]) -> list[Series]:
    """`[3/90] loss 0.5` or `Train 3, loss 0.5`, for every number in turn, is an epoch."""
    if not any(each.is_train and _counts_by_one(each) for each in all_series):
        return list(all_series)
    return [
        each.with_position(
            "unnamed", "unnamed_total", epoch=each.get("unnamed"), epoch_total=each.get("unnamed_total")
        )
        if _counts_by_one(each)
        else each
        for each in all_series
    ]


def _counts_by_one(series: Series) -> bool:
    counts = series.first_rank().get("unnamed")
    is_short = np.fmax(counts[-1], series.get("unnamed_total")[0]) <= _MOST_UNNAMED_EPOCHS
    # A batch counter starts again too, but no batch has a val loss of its own.
    has_val = len({field.phase or "train" for field in series.template.fields}) > 1
    is_next = (np.diff(counts) == 1) | (has_val & (counts[1:] <= 1))
    return bool(is_next.all() and is_short)


def _with_outer_counter_as_epoch(series: Series) -> Series:
    """In `iteration 3 step 20` the first is an epoch, if the second starts again whenever it rises."""
    rank = series.first_rank()
    outer, inner = np.diff(rank.get("step")), np.diff(rank.get("batch"))
    if mostly(outer == 0) and mostly(inner[outer > 0] < 0):
        return series.with_position(
            "step", "step_total", epoch=series.get("step"), epoch_total=series.get("step_total")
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
        series = _without_later_stage(series, source)
        return series.with_position(
            epoch=epochs.at_or_before(series.order), epoch_total=totals.at_or_before(series.order)
        )
    is_open = series.order > source.order[-1]  # Their epoch's own line is yet to come.
    return series.with_position(
        epoch=np.where(is_open, epochs.values[-1] + 1, epochs.at_or_after(series.order)),
        epoch_total=np.where(is_open, totals.at_or_before(series.order), totals.at_or_after(series.order)),
    )


def _without_later_stage(series: Series, source: Series) -> Series:
    """What follows the last epoch, such as a fine-tuning without headings, doesn't belong to it."""
    starts = source.order[changes(source.get("epoch"))]
    lengths = np.bincount(starts.searchsorted(series.order, "right"), minlength=len(starts) + 1)
    usual = lengths[1:-1].max(initial=0)
    if len(starts) < _FEWEST_EPOCHS_FOR_A_HABIT or series.template.counters or lengths[-1] <= 2 * usual + 2:
        return series
    return series.take(np.arange(len(series) - lengths[-1] + usual))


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
