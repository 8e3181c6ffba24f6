"""Decides what each counter counts: steps over the run, iterations within an epoch or a pass, or neither."""

from collections.abc import Sequence

import numpy as np

from meters.logs._plain.arrays import Floats, Ints, Timeline, changes, mostly, usual_stride
from meters.logs._plain.columns.series import Series, train_order
from meters.logs._plain.templates.writers import GENERAL, Writer

_WORDS = ("global", "step", "batch", "unnamed", "samples")
_MOST_WAYS_BACK = 3
_PRINTED = (*_WORDS, *(f"{word}_total" for word in _WORDS))


def with_counters(all_series: Sequence[Series], headings: Sequence[Series], writer: Writer) -> list[Series]:
    """Each series with `step` and `iter` in place of its printed counters."""
    printed = [_without_second_loop(each) for each in all_series if each.is_train]
    train = [_with_train_counters(each, writer, is_summed_up=has_summary(each, printed)) for each in printed]
    train = _with_heading_steps(train, headings)
    train = [_with_counters_above(each, train) for each in train]
    order = train_order(train)
    others = [_with_val_counters(each, train, order, writer) for each in all_series if not each.is_train]
    return [*train, *others]


def _without_second_loop(series: Series) -> Series:
    """One `print` may serve the val loop too. Then its total changes within each epoch."""
    totals = next(
        (series.get(f"{word}_total") for word in _WORDS if f"{word}_total" in series.position), None
    )
    if totals is None or "epoch" not in series.position:
        return series
    starts = changes(series.get("epoch"))
    is_other = totals != totals[starts][starts.cumsum() - 1]
    is_habit = mostly(is_other[np.append(starts[1:], True)])
    return series.take(~is_other | np.isnan(totals)) if is_habit else series


def has_summary(series: Series, train: Sequence[Series]) -> bool:
    """Whether another line with a loss follows each of its lines."""
    return any(
        each.loss is not None and each.order[0] > series.order[0] and len(series) - len(each) in (0, 1)
        for each in train
    )


def _with_train_counters(series: Series, writer: Writer, *, is_summed_up: bool = False) -> Series:
    rank, found = series.first_rank(), dict[str, Floats]()
    for word in (word for word in _WORDS if word in series.position):
        key = _meaning(rank, word, has_step="step" in found, is_summed_up=is_summed_up)
        if key and key not in found:
            found[key], found[f"{key}_total"] = series.get(word), series.get(f"{word}_total")
    if "iter" in found and (found["iter"] == 0).any() and series.granularity != "iter":
        found["iter_total"] = found["iter_total"] + (found["iter"] == found["iter_total"]).any()
        found["iter"] = found["iter"] + 1
    if "step" in found:
        found["step"] = found["step"] + writer.step_offset
    elif writer.derives_step and "iter" in found:
        found["step"] = (series.get("epoch") - 1) * found["iter_total"] + found["iter"]
    return series.with_position(*_PRINTED, **found)


def _meaning(series: Series, word: str, *, has_step: bool, is_summed_up: bool = False) -> str | None:
    counts, epochs = series.get(word), series.get("epoch")
    rises = np.diff(counts)
    if word == "global":
        return "step"
    if word == "samples" or (word == "unnamed" and _counts_samples(counts)):
        return None
    if len(counts) > 1 and not rises.any():
        # A short epoch may have one log point. Else it is a batch size, or the last iteration in a summary.
        is_log_point = is_summed_up or counts[0] < series.get(f"{word}_total")[0]
        return "iter" if is_log_point and "epoch" in series.position else None
    if _wanders(rises[~changes(epochs)[1:]]):
        return None
    if "epoch" not in series.position:
        return "iter" if has_step or (word != "step" and "step" in series.position) else "step"
    at_new_epoch = rises[np.diff(epochs) > 0]
    if len(at_new_epoch):
        return "iter" if mostly(at_new_epoch <= 0) else "step"
    return "iter" if has_step or word != "step" or f"{word}_total" in series.position else "step"


def _wanders(rises: Floats) -> bool:
    """As the size of a batch of varying length does. A counter goes back only to start again."""
    goes_back = rises[rises < 0]
    return 3 * len(goes_back) > len(rises) and len(np.unique(goes_back)) > _MOST_WAYS_BACK


def _counts_samples(counts: Floats) -> bool:
    """Nobody logs every 640th batch, but many log every tenth batch of 64."""
    stride = usual_stride(counts)
    return stride > 64 and stride % 32 == 0 and stride % 1000 != 0


def _with_heading_steps(train: list[Series], headings: Sequence[Series]) -> list[Series]:
    """Where no train line has a position, a line such as `Step 200` above it may."""
    candidates = [
        (each, word)
        for each in headings
        for word in ("global", "step", "batch")
        if word in each.position
        and each.phase in (None, "train")
        and mostly(np.diff(each.first_rank().get(word)) > 0)
    ]
    if not candidates or any({"step", "iter"} & each.position.keys() for each in train):
        return train
    heading, word = max(candidates, key=lambda each: len(each[0]))
    result = []
    for series in train:
        is_one_each = mostly(changes(heading.order.searchsorted(series.first_rank().order)))
        if is_one_each and 2 * len(series) > len(heading):
            # In a table that is sorted by name, the step comes below the loss.
            look_up = Timeline.at_or_after if series.order[0] < heading.order[0] else Timeline.at_or_before
            counter = {
                key: look_up(Timeline([(heading.order, heading.get(key))]), series.order)
                for key in (word, f"{word}_total")
            }
            series = _with_train_counters(series.with_position(**counter), GENERAL)
        result.append(series)
    return result


def _with_counters_above(series: Series, train: Sequence[Series]) -> Series:
    """The second line of a report has the position of the first."""
    counted = [each for each in train if {"step", "iter"} & each.position.keys()]
    if not counted or {"step", "iter"} & series.position.keys() or series.template.counters:
        return series
    first = max(counted, key=len)
    above = first.order.searchsorted(series.order) - 1
    if abs(len(series) - len(first)) > 1 + len(first) / 10 or above[0] < 0 or not changes(above).all():
        return series
    keys = [key for key in first.position if key.startswith(("step", "iter"))]
    return series.with_position(**{key: first.position[key][above] for key in keys})


def _with_val_counters(series: Series, train: Sequence[Series], train_lines: Ints, writer: Writer) -> Series:
    rank, found = series.first_rank(), dict[str, Floats]()
    counts_steps = not train or any("step" in each.position for each in train) or not _has_iterations(train)
    for word in (word for word in _WORDS if word in series.position):
        counts, totals = series.get(word), series.get(f"{word}_total")
        if not series.shares_line and _counts_within_pass(rank, word, train, train_lines):
            shift = (counts == 0).any()
            totals = totals + (shift and (counts == totals).any())
            found |= (
                {"in_pass": counts} if word == "samples" else {"iter": counts + shift, "iter_total": totals}
            )
        elif "step" not in found and counts_steps and _meaning(rank, word, has_step=False) == "step":
            found["step"] = counts + writer.step_offset
    return series.with_position(*_PRINTED, **found)


def _has_iterations(train: Sequence[Series]) -> bool:
    return any("iter" in each.position for each in train)


def _counts_within_pass(series: Series, word: str, train: Sequence[Series], train_lines: Ints) -> bool:
    counts, totals = series.get(word), series.get(f"{word}_total")
    if word == "global":
        return False
    is_same_pass = ~changes(train_lines.searchsorted(series.order), series.get("epoch"))[1:]
    rises = np.diff(counts)
    if 3 * np.count_nonzero(is_same_pass & (rises > 0)) >= len(rises) > 0:
        starts_again = (rises < 0).any()
        return bool(starts_again or (train and (word != "step" or is_same_pass.all())))
    # A short pass may log only its first batch.
    is_trains = any(totals[0] in (each.get("iter_total")[0], each.get("step_total")[0]) for each in train)
    is_counted = any(
        counter.word == word
        for each in train
        if "iter" in each.position
        for counter in each.template.counters
    )
    return bool((counts <= 1).all() and (counts < totals).all() and is_counted and not is_trains)


def with_nearest_steps(all_series: Sequence[Series]) -> list[Series]:
    """An epoch's record without a step gets that of the train line before it."""
    steps = Timeline(
        [(each.order, each.get("step")) for each in all_series if each.is_train and "step" in each.position]
    )
    if not len(steps.order):
        return list(all_series)
    # Before the first train line, a val pass is at step 0 unless the run was resumed.
    at_start = 0.0 if steps.values[0] <= max(usual_stride(steps.values), 1) else np.nan
    return [
        each.with_position(
            step=np.where(each.order < steps.order[0], at_start, steps.at_or_before(each.order))
        )
        if "step" not in each.position and each.granularity == "epoch"
        else each
        for each in all_series
    ]
