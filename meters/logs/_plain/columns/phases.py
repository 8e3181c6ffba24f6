"""Decides whose a line is, where its own words don't say."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from meters.logs._plain.arrays import Floats, Mask, Timeline, changes, mostly
from meters.logs._plain.columns.series import Found, Series, Unread

_PHASES = ("train", "val", "test", "dev")
_TRAIN = _PHASES.index("train")
_IMPLIED_TRAIN = -1  # An epoch's heading or a loss, which don't name a phase.
_MOST_LINES_IN_A_REPORT = 12
_NEARLY_ALL = 0.9
_IN_PASS_COUNTERS = ("step", "batch", "unnamed", "samples", "bar")


def with_phases(found: Found, unread: Unread) -> Found:
    """The series whose phase is known. The others may still serve as headings."""
    known, unsure = [], []
    for series in found.series:
        parts = [series] if series.phase else list(_by_lines_above(series, found))
        known += parts
        if not parts:
            unread.add(series, "nothing says whether it is train or val")
            unsure.append(series)
    return Found(list(_with_dev_as_val(known, unread)), unsure)


def _by_lines_above(series: Series, found: Found) -> Iterator[Series]:
    others = [each for each in found.series if each is not series]
    above = _phases_above(series, others, found.headings)
    is_val = above > _TRAIN
    has_other_train = any(each.phase in (None, "train") and each.loss is not None for each in others)
    if series.loss is None:
        # A score alone may be either's. One that follows both train and val lines belongs to them.
        is_sure = is_val.mean() >= _NEARLY_ALL or (is_val.any() and (above == _TRAIN).any())
        if is_sure and (above >= _TRAIN).mean() >= _NEARLY_ALL:
            yield from _split(series, above)
    elif is_val.mean() >= _NEARLY_ALL and has_other_train and _may_be_val(series, others, found.headings):
        yield from _split(series, above)
    elif (in_turns := _val_rows_in_turns(series, others, found.headings)) is not None:
        yield from _split(series, np.where(in_turns, np.fmax(above, _PHASES.index("val")), _TRAIN))
    elif _continues_both(series, is_val, others) or _serves_both(series, is_val, others, found.headings):
        yield from _split(series, np.maximum(np.nan_to_num(above), _TRAIN))
    else:
        is_val &= _repeats_step(series) & _is_below_val_heading(series, found.headings)
        yield from _split(series, np.where(is_val, above, _TRAIN))


def _phases_above(series: Series, others: Sequence[Series], headings: Sequence[Series]) -> Floats:
    """For each row, the phase of the nearest line above that has one, as an index."""
    marks = []
    for each in (*others, *headings):
        if each.phase and not each.shares_line and len(each) > 1:
            marks.append((each.order, np.full(len(each), float(_PHASES.index(each.phase)))))
        elif not each.phase and each.loss is not None and each.template.counters:
            marks.append((each.order, np.full(len(each), float(_IMPLIED_TRAIN))))
        elif not each.phase and "epoch" in each.position:
            starts = each.order[changes(each.get("epoch"))]
            marks.append((starts, np.full(len(starts), float(_IMPLIED_TRAIN))))
    above = Timeline(marks).at_or_before(series.order)
    if _counts(series) and "epoch" in series.position and not above[0] > _TRAIN:
        # Its own next epoch ends a val pass too.
        starts = series.order[changes(series.get("epoch"))]
        above = Timeline([*marks, (starts, np.full(len(starts), float(_IMPLIED_TRAIN)))]).at_or_before(
            series.order
        )
    return above


def _may_be_val(series: Series, others: Sequence[Series], headings: Sequence[Series]) -> bool:
    """`Epoch 3 loss 0.5` after a val pass sums up the training, unless another line has done that."""
    summaries = [each for each in others if each.loss is not None and not _counts(each)]
    if any(each.phase == "val" for each in summaries):
        return False
    if not {"epoch", "global"} & series.position.keys():
        return True
    has_summary = any(each.phase in (None, "train") and each.order[0] < series.order[0] for each in summaries)
    return has_summary and not _counts(series) and bool(_is_below_val_heading(series, headings).all())


def _is_below_val_heading(series: Series, headings: Sequence[Series]) -> Mask:
    val = [each for each in headings if each.phase not in (None, "train") and len(each) > 1]
    above = Timeline([(each.order, each.order.astype(float)) for each in val]).at_or_before(series.order)
    is_below: Mask = series.order - above <= 2  # There may be a blank line or a rule between them.
    return is_below


def _val_rows_in_turns(series: Series, others: Sequence[Series], headings: Sequence[Series]) -> Mask | None:
    """Every second row, if each of those follows a heading such as `Validation:`."""
    if _counts(series) or any(each.phase not in (None, "train") and each.loss is not None for each in others):
        return None
    val = [each for each in headings if each.phase not in (None, "train") and len(each) > 1]
    marks = Timeline([(each.order, each.order.astype(float)) for each in val]).at_or_before(series.order)
    is_val: Mask = (marks > np.append(-1, series.order[:-1])) & (
        series.order - marks <= _MOST_LINES_IN_A_REPORT
    )
    return is_val if len(series) > 2 and changes(is_val.astype(float)).all() else None


def _continues_both(series: Series, is_val: Mask, others: Sequence[Series]) -> bool:
    """Whether it is the second line of each report, in training and in validation."""
    firsts = Timeline([(each.order, each.order.astype(float)) for each in others if _counts(each)])
    is_just_below = series.order - firsts.at_or_before(series.order) <= _MOST_LINES_IN_A_REPORT
    return not series.template.counters and bool(is_val.any() and is_just_below.mean() >= _NEARLY_ALL)


def _serves_both(series: Series, is_val: Mask, others: Sequence[Series], headings: Sequence[Series]) -> bool:
    """Whether one `print` runs under a heading such as `Training`, and then under `Validation`."""
    if (
        is_val[0]
        or not is_val.any()
        or any(each.phase != "train" and each.phase and each.loss is not None for each in others)
    ):
        return False
    passes = np.flatnonzero(is_val & changes(is_val.astype(float)))
    counters = [series.position[word] for word in _IN_PASS_COUNTERS if word in series.position]
    if counters and (counters[0][passes] > counters[0][passes - 1]).any():
        return False
    epochs = series.get("epoch")
    is_within_epoch = bool(counters) and bool((epochs[passes] == epochs[passes - 1]).all())
    return is_within_epoch or sum(len(each) for each in headings if each.is_train) >= len(passes) > 1


def _repeats_step(series: Series) -> Mask:
    """The rows that have the step of the row before, where most have a new one."""
    is_new = changes(series.get("step" if "step" in series.position else "global"))
    return ~is_new if mostly(is_new) else np.zeros(len(series), bool)


def _counts(series: Series) -> bool:
    return any(word in series.position for word in _IN_PASS_COUNTERS)


def _split(series: Series, phases: Floats) -> Iterator[Series]:
    for index, phase in enumerate(_PHASES):
        if (phases == index).any():
            yield replace(series.take(phases == index), phase=phase)


def _with_dev_as_val(all_series: Sequence[Series], unread: Unread) -> Iterator[Series]:
    """`dev` is val. So is `test`, where the file has no other val."""
    phases = {each.phase for each in all_series if not _is_only_scores_of_a_bar(each)}
    val_keys = {key for each in all_series if each.phase == "val" for key in each.values}
    for series in all_series:
        if series.phase == "dev" and not val_keys.isdisjoint(series.values):
            unread.add(series, "the file has a val set too, so this one may be the test set")
        elif series.phase == "dev" or (series.phase == "test" and phases.isdisjoint({"val", "dev"})):
            yield replace(series, phase="val")
        else:
            yield series


def _is_only_scores_of_a_bar(series: Series) -> bool:
    """A bar labelled `Evaluating` may run over the test set."""
    return series.template.is_bar and not series.shares_line
